"""How to read a user's data: the arguments of `load_dataset`, and `data.*` in params.yaml. Imports no PyTorch."""

import numbers
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator

from iwae.base.errors import IwaeError
from iwae.base.validation import Checked, Count, Fraction, Natural, check_choice
from iwae.sheets.columns import KINDS

CHANNELS = (1, 3, 4)


def _number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else value


Column = Annotated[str, BeforeValidator(_number_as_text)]
"""A column's name or, where there is no header, its number from 1."""


class DataOptions(Checked):
    likelihood: (
        Literal["bernoulli", "gaussian", "discretised", "logistic_mixture", "negative_binomial", "mixed"] | None
    ) = None
    id_column: Column | None = None
    label_column: Column | None = None
    split_column: Column | None = None
    ignore_columns: list[Column] | None = None
    validation_fraction: Fraction = 0.1
    test_fraction: Fraction = 0.1
    split_seed: Natural = 0
    key: str | None = None
    image_shape: list[Count] | None = None
    transpose: bool | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    na_values: list[Column] | None = None
    types: dict[Column, str | list[Column]] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("should name an encoding, such as utf-8, cp1251 or gbk") from None
        return name

    @field_validator("types")
    @classmethod
    def _known_types(cls, types: dict[str, Any] | None) -> dict[str, Any] | None:
        for name, kind in (types or {}).items():
            if isinstance(kind, str) and "%" not in kind:
                check_choice(f"The type of {name}", kind, KINDS)
        return types or None

    @field_validator("ignore_columns", "na_values", mode="before")
    @classmethod
    def _one_or_several(cls, columns: Any) -> Any:
        return [columns] if isinstance(columns, str | int | float) else columns or None

    @field_validator("image_shape")
    @classmethod
    def _channels_first(cls, shape: list[int] | None) -> list[int] | None:
        if shape is None:
            return None
        if len(shape) not in (2, 3) or (len(shape) == 3 and shape[0] > max(CHANNELS) and shape[2] in CHANNELS):
            raise ValueError("should be [height, width] or [channels, height, width]")
        return shape

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave no training rows. Keep their sum below 1.")
        if self.types and self.likelihood not in (None, "mixed"):
            raise ValueError(
                f"types gives each column a likelihood, so likelihood cannot be {self.likelihood}. Leave one out."
            )
        if self.split_column is not None and self.split_column in (self.id_column, self.label_column):
            raise ValueError(f"split_column is {self.split_column!r}, which also holds ids or labels. Name another.")
        for column in self.ignore_columns or ():
            if column in (self.id_column, self.label_column, self.split_column):
                raise ValueError(f"Column {column!r} is both used and ignored. Take it out of ignore_columns.")
        return self

    def changed(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        return [name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default]

    def named_columns(self) -> list[str]:
        named = [self.id_column, self.label_column, self.split_column, *(self.ignore_columns or ())]
        return [name for name in named if name is not None]

    def check_builtin(self, name: str) -> None:
        """Refuses the options that a built-in set, with its fixed files and splits, would have to ignore."""
        if unused := [option for option in self.changed() if option != "likelihood"]:
            raise IwaeError(
                f"{', '.join(unused)} cannot apply to {name}: a built-in set has its own layout and splits, and takes "
                "only likelihood. Leave that out, or give the path of your own data."
            )
