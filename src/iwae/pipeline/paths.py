"""Where the pipeline's own files lie, and those that a run writes."""

from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# dvc.yaml, params.yaml and stages/ lie in the checkout, and a wheel carries a copy of them.
TEMPLATE = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
PREPARED = Path("data/prepared.safetensors")


def checkpoint_path(name: str) -> Path:
    return Path(f"data/checkpoints/{name}.safetensors")


def best_path(name: str) -> Path:
    """The epoch to analyse, up to the end of this stage: the best on your own data, and the last on a built-in set."""
    return checkpoint_path(f"best/{name}")


@dataclass(frozen=True)
class Branch:
    """The files of the main run, or those of a change of objective."""

    last_stage: str
    pruned: Path
    results: Path  # per-example and per-unit numbers, in DVC's cache
    metrics: Path

    @classmethod
    def continued(cls, objective: str) -> "Branch":
        name = f"continue_{objective}"
        return cls(name, checkpoint_path(f"{name}_pruned"), Path("data/results", name), Path("metrics", name))

    @property
    def trained(self) -> Path:
        return best_path(self.last_stage)


MAIN = Branch("s8", checkpoint_path("pruned"), Path("data/results"), Path("metrics"))
