"""The schema: what a model's examples are, and how its training data were read. It travels in the checkpoint."""

from dataclasses import dataclass, field
from typing import Any, Literal

from iwae.sheets.columns import Column

Binarisation = Literal["dynamic", "fixed", "none"]
MOST_PLACES, MOST_PLAIN_COLUMNS = 4000, 100


@dataclass(frozen=True)
class Schema:
    """What a model's examples are. `inputs.model_input` applies it to whatever a user passes."""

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
    table: tuple[Column, ...] | None = None  # under the mixed likelihood: every column, modelled or not
    rules: str = field(default="[]", compare=False)  # JSON: the exact rules that such a table keeps
    classes: tuple[str, ...] | None = None  # of a model that is given each example's label
    class_sizes: tuple[int, ...] | None = None  # the training examples in each

    @property
    def tabular(self) -> bool:
        """Whether a table's jobs apply: the examples are rows, and few enough columns and levels to relate them all."""
        places = sum(len(column.levels) or 1 for column in self.modelled) or self.features
        is_plain = self.image_shape is None and self.binarisation != "dynamic" and self.classes is None
        return is_plain and 0 < (places or 0) <= MOST_PLACES

    @property
    def jobs_by_default(self) -> bool:
        """Hundreds of plain numbers are a spectrum or pixels, for which they take long and say little."""
        has_words = any(column.kind in ("category", "time") for column in self.modelled)
        return self.tabular and (has_words or (self.features or 0) <= MOST_PLAIN_COLUMNS)

    @property
    def modelled(self) -> list[Column]:
        return [column for column in self.table or () if column.modelled]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        table = stored.get("table") and tuple(Column(**_with_tuples(column)) for column in stored["table"])
        return cls(**_with_tuples(stored | {"table": table}))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
