"""Every setting of a training step, declared once. `fit`, params.yaml and `iwae train` all take theirs from here.

It imports nothing heavy, because `iwae --help` reads it.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args, get_type_hints

from iwae.objectives import OBJECTIVES

OPTIMIZERS = ("released_adam", "adam", "adamw", "soap", "sgd", "rmsprop")


class About(NamedTuple):
    help: str
    default: Any = None
    bounds: dict[str, float] | None = None  # gt, ge, lt, le


COUNT, POSITIVE, FROM_ZERO, FRACTION = {"ge": 1.0, "le": 2**31 - 1}, {"gt": 0.0}, {"ge": 0.0}, {"ge": 0.0, "lt": 1}
Function = Callable[..., Any]


class Options(TypedDict, total=False):
    """None leaves a setting to the run that goes on, or to the recipe."""

    objective: Annotated[str | Function | None, About(f"{', '.join(OBJECTIVES)}, or your own MODULE:FUNCTION.", "iwae")]
    groups: Annotated[int | None, About("For miwae and piwae: the groups that the k samples form.", None, COUNT)]
    beta: Annotated[float | None, About("For ciwae: the share of the VAE's bound.", None, {"ge": 0, "le": 1})]
    alpha: Annotated[float | None, About("For renyi: the order of the divergence.", None, FROM_ZERO)]
    resample: Annotated[int | None, About("Go backward through only this many of the k samples.", None, COUNT)]
    kl_weight: Annotated[
        float | str | list[tuple[int, float]] | Function | None,
        About("A number, points such as [[0,0.1],[5000,1]] as [step,weight], or MODULE:FUNCTION of the step."),
    ]
    free_bits: Annotated[float | None, About("Nats of KL that each latent unit has for free.", None, FROM_ZERO)]
    hide_cells: Annotated[
        float | None, About("Hide up to this share of each row's cells, and learn to fill them.", None, FRACTION)
    ]
    optimizer: Annotated[
        str | Function | None, About(f"{', '.join(OPTIMIZERS)}, or your own MODULE:FUNCTION.", "released_adam")
    ]
    momentum: Annotated[float | None, About("For sgd and rmsprop.", None, FRACTION)]
    weight_decay: Annotated[float | None, About("An L2 penalty or, for adamw, the decoupled decay.", 0.0, FROM_ZERO)]
    clip_norm: Annotated[float | None, About("The largest norm of a step's gradient.", None, POSITIVE)]
    clip_spikes: Annotated[
        float | None, About("Clip a gradient whose norm is over this many times the usual.", None, {"gt": 1})
    ]
    warmup_steps: Annotated[int | None, About("The rate rises from zero over this many steps.", None, FROM_ZERO)]
    average: Annotated[
        float | None,
        About("Keep a moving average of the weights, with this decay a step, as the model.", None, FRACTION),
    ]
    precision: Annotated[
        Literal["float32", "bf16"] | None, About("Of the networks in training. Weights and sums stay float32.")
    ]
    compile: Annotated[
        bool | None, About("For the reference back end: true uses torch.compile, and false also turns CUDA graphs off.")
    ]
    batch_size: Annotated[int | None, About("Examples in a step.", 20, COUNT)]
    shuffle: Annotated[bool | None, About("Reshuffle the examples in each epoch.", False)]
    drop_last: Annotated[bool | None, About("Leave out an epoch's last batch if it is short.", False)]
    seed: Annotated[int | None, About("Seeds initialisation and training.", 0, FROM_ZERO)]


class _WithK(Options, total=False):
    k: Annotated[int | None, About("Samples for each example.", 1, COUNT)]


class Option(NamedTuple):
    kind: Any  # Any where a value may be the user's code
    about: About


def _option(annotation: Any) -> Option:
    union, about = get_args(annotation)
    kinds = get_args(union)
    return Option(Any if Function in kinds else kinds[0], about)


_DECLARED = get_type_hints(_WithK, include_extras=True)
OPTIONS = {name: _option(_DECLARED[name]) for name in ("k", *Options.__annotations__)}
