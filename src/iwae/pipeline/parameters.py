"""What params.yaml may hold. A key that is missing takes its default, so that older projects keep working."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model, field_validator

from iwae.base.validation import Checked, Count, Natural, NonNegative, Positive
from iwae.data.readers.options import DataOptions
from iwae.training.options import OPTIONS
from iwae.training.settings import field_type

BUILTIN_PATH = "data/builtin.txt"


class DataParameters(DataOptions):
    path: str = BUILTIN_PATH
    likelihood: Any = None  # a name, which `DataOptions` checks, or an import path


class NetworkParameters(Checked):
    kind: str | None = None
    encoder: str | None = None
    decoder: str | None = None
    code: str = "networks"


class StageParameters(Checked):
    epochs: Natural | None = None
    lr: Positive | None = None


class Schedule(Checked):
    s1: StageParameters | None = None
    s2: StageParameters | None = None
    s3: StageParameters | None = None
    s4: StageParameters | None = None
    s5: StageParameters | None = None
    s6: StageParameters | None = None
    s7: StageParameters | None = None
    s8: StageParameters | None = None


class EvaluateParameters(Checked):
    samples: Count | None = None
    examples: Count | None = None
    seed: Natural = 0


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


class ProbeParameters(Checked):
    top_k: Count = 5
    threshold: Annotated[NonNegative, Field(le=1)] = 0.5


if TYPE_CHECKING:

    class _Training(Checked):
        def __getattr__(self, name: str) -> Any: ...

else:
    _Training = create_model(
        "Training", __base__=Checked, **{name: (field_type(o), None) for name, o in OPTIONS.items()}
    )


class Parameters(_Training):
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
    latent: Any = None
    hidden: Any = None
    network: NetworkParameters = NetworkParameters()
    data: DataParameters = DataParameters()
    lr: Positive | None = None
    scheduler: Any = None
    schedule: Schedule = Schedule()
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
