"""The settings as keywords of `fit`, for editors and type checkers, which cannot derive keywords from a class."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict


class SettingKeywords(TypedDict, total=False):
    """The fields of `Settings`, which defines and checks them. None leaves one to the recipe."""

    objective: str | Callable[..., Any] | None
    groups: int | None
    beta: float | None
    alpha: float | None
    resample: int | Literal["all"] | None
    kl_weight: float | str | Sequence[Sequence[float]] | Callable[[int], float] | None
    free_bits: float | None
    hide_cells: float | None
    augment: str | Sequence[str] | None
    optimizer: str | Callable[..., Any] | None
    momentum: float | None
    weight_decay: float | None
    clip_norm: float | None
    clip_spikes: float | None
    warmup_steps: int | None
    average: float | None
    precision: Literal["float32", "bf16"] | None
    compile: bool | None
    batch_size: int | None
    shuffle: bool | None
    drop_last: bool | None
    seed: int | None
