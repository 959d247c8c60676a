"""The schema: what a model's examples are, and how its training data were read. It travels in the checkpoint."""

from dataclasses import dataclass
from typing import Any, Literal

Binarisation = Literal["dynamic", "fixed", "none"]


@dataclass(frozen=True)
class Schema:
    """`inputs.model_input` applies it to whatever a user passes."""

    name: str = "own data"
    likelihood: str = "bernoulli"
    binarisation: Binarisation = "none"
    features: int | None = None
    image_shape: tuple[int, int, int] | None = None  # channels, height, width
    columns: tuple[str, ...] | None = None
    builtin: bool = False  # a user's file may have a built-in set's name
    reading: str = "{}"  # JSON: the options that a user's source was read with
    train_hash: str | None = None  # which tells that source from another file of the same name
    detected: str = "{}"  # JSON: what the readers worked out, where a few rows alone would be read otherwise
    suffix: str | None = None  # of the source's file; "" for a folder

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
        return cls(**fields)
