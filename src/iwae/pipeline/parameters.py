"""What params.yaml may hold. The settings of training lie at its top level, and `Settings` declares those."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from iwae.base.errors import IwaeError
from iwae.base.validation import Checked, Count, Natural, NonNegative, Positive, check, check_choice
from iwae.data.readers.options import DataOptions
from iwae.runs.plan import StageChange
from iwae.training.settings import SETTING_NAMES

BUILTIN_PATH = "data/builtin.txt"


class DataParameters(DataOptions):
    path: str = BUILTIN_PATH
    likelihood: Any = None  # a name, which `DataOptions` checks, or an import path


class NetworkParameters(Checked):
    kind: str | None = None
    encoder: str | None = None
    decoder: str | None = None
    code: str = "networks"


class Stages(Checked):
    s1: StageChange | None = None
    s2: StageChange | None = None
    s3: StageChange | None = None
    s4: StageChange | None = None
    s5: StageChange | None = None
    s6: StageChange | None = None
    s7: StageChange | None = None
    s8: StageChange | None = None


class EvaluateParameters(Checked):
    samples: Count | None = None
    examples: Count | None = None
    seed: Natural = 0
    own: str | None = None


class PruneParameters(Checked):
    threshold: NonNegative = 0.01


class DiagnosticParameters(Checked):
    ais: bool = False
    bdmc: bool = False
    gap: bool = False
    units_curve: bool = False
    export_all: bool = False
    examples: Count | None = None
    steps: Count | None = None


class TableParameters(Checked):
    jobs: bool | None = None
    draws: Natural = 0
    level: Annotated[Positive, Field(lt=1)] = 0.9
    samples: Count = 1000
    given: dict[str, Any] | None = None
    rules: str | list[str] | None = None
    no_rules: str | list[str] | None = None


class ProbeParameters(Checked):
    top_k: Count = 5
    threshold: Annotated[NonNegative, Field(le=1)] = 0.5


class Parameters(Checked):
    layers: Count = 1
    dataset: Literal["mnist", "omniglot", "mnist_fixed", "fashion_mnist"] = "mnist"
    preset: Literal["quick", "paper", "smoke"] = "quick"
    recipe: str = "released"
    backend: Literal["auto", "reference", "fused"] = "auto"
    device: str = "cpu"
    continue_with: list[Literal["iwae", "vae"]] = []  # noqa: RUF012
    budget: Any = None
    prior: str | None = None
    posterior: str | None = None
    conditional: bool | None = None
    latent: Any = None
    hidden: Any = None
    own: dict[str, Any] | None = None
    network: NetworkParameters = NetworkParameters()
    data: DataParameters = DataParameters()
    lr: Positive | None = None
    scheduler: Any = None
    schedule: Stages = Stages()
    evaluate: EvaluateParameters = EvaluateParameters()
    prune: PruneParameters = PruneParameters()
    table: TableParameters = TableParameters()
    probe: ProbeParameters = ProbeParameters()
    diagnostics: DiagnosticParameters = DiagnosticParameters()

    @field_validator("continue_with")
    @classmethod
    def _no_repeats(cls, objectives: list[str]) -> list[str]:
        if len(set(objectives)) < len(objectives):
            raise ValueError("should name each objective once")
        return objectives


def read_parameters(values: Any) -> tuple[Parameters, dict[str, Any]]:
    """Returns the checked parameters, and the settings of training as they were given."""
    if not isinstance(values, Mapping):
        raise IwaeError("It should hold keys with values, such as k: 1. Restore it with git.")
    for name in values:
        check_choice("A key", name, [*SETTING_NAMES, *Parameters.model_fields])
    others = {name: value for name, value in values.items() if name not in SETTING_NAMES}
    return check(Parameters, others), {name: values.get(name) for name in SETTING_NAMES}
