"""Where the files of the main run lie, and those of each change of objective."""

from dataclasses import dataclass
from pathlib import Path

PREPARED = Path("data/prepared.safetensors")


def checkpoint_path(name: str) -> Path:
    return Path(f"data/checkpoints/{name}.safetensors")


@dataclass(frozen=True)
class Branch:
    trained: Path
    pruned: Path
    results: Path  # per-example and per-unit numbers, in DVC's cache
    metrics: Path

    @classmethod
    def continued(cls, objective: str) -> "Branch":
        name = f"continue_{objective}"
        return cls(
            checkpoint_path(name), checkpoint_path(f"{name}_pruned"), Path("data/results", name), Path("metrics", name)
        )


MAIN = Branch(checkpoint_path("s8"), checkpoint_path("pruned"), Path("data/results"), Path("metrics"))
