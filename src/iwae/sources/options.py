"""How to read a user's data: the arguments of `load_dataset`, and `data.*` in params.yaml. Imports no PyTorch."""

from typing import Literal

from iwae.core.validation import Checked, Count, Fraction, Natural


class DataOptions(Checked):
    likelihood: Literal["bernoulli", "gaussian", "discretised", "negative_binomial"] | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    validation_fraction: Fraction = 0.1
    test_fraction: Fraction = 0.1
    split_seed: Natural = 0
    key: str | None = None
    image_shape: list[Count] | None = None
