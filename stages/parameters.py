"""What params.yaml may hold. A key that is missing takes its default, so that older projects keep working."""

from typing import Any, Literal

from pydantic import field_validator

from iwae.core.validation import Checked, Count, Fraction, Natural, NonNegative, Positive
from iwae.sources.options import DataOptions
from iwae.training.settings import Mixture, ObjectiveName, OptimizerName

BUILTIN_PATH = "data/builtin.txt"


class DataParameters(DataOptions):
    path: str = BUILTIN_PATH


class NetworkParameters(Checked):
    kind: Literal["mlp", "conv"] = "mlp"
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


class ProbeParameters(Checked):
    top_k: Count = 5
    threshold: Mixture = 0.5


class Parameters(Checked):
    k: Count = 1
    objective: ObjectiveName = "iwae"
    layers: Count = 1
    dataset: Literal["mnist", "omniglot", "mnist_fixed", "fashion_mnist"] = "mnist"
    preset: Literal["quick", "paper", "smoke"] = "quick"
    recipe: Literal["released", "paper", "fast"] = "released"
    seed: Natural = 0
    backend: Literal["auto", "reference", "fused"] = "auto"
    device: str = "cpu"
    continue_with: list[Literal["iwae", "vae"]] = []  # noqa: RUF012
    resample: Count | None = None
    groups: Count | None = None
    beta: Mixture | None = None
    alpha: NonNegative | None = None
    latent: Any = None
    hidden: Any = None
    network: NetworkParameters = NetworkParameters()
    data: DataParameters = DataParameters()
    batch_size: Count | None = None
    shuffle: bool | None = None
    optimizer: OptimizerName | None = None
    momentum: Fraction | None = None
    weight_decay: NonNegative | None = None
    lr: Positive | None = None
    scheduler: Any = None
    schedule: Schedule = Schedule()
    evaluate: EvaluateParameters = EvaluateParameters()
    prune: PruneParameters = PruneParameters()
    probe: ProbeParameters = ProbeParameters()
    diagnostics: DiagnosticParameters = DiagnosticParameters()

    @field_validator("continue_with")
    @classmethod
    def _no_repeats(cls, objectives: list[str]) -> list[str]:
        if len(set(objectives)) < len(objectives):
            raise ValueError("should name each objective once")
        return objectives
