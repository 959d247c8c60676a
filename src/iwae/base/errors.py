"""The error that users can act on."""

from importlib import import_module
from types import ModuleType


class IwaeError(ValueError):
    """Bad input or a bad environment. The message names the cause and the fix, so commands print no traceback."""


class DoesNotApply(IwaeError):
    """The model's form, not a mistake, stands in the way of an analysis. A pipeline says why, and goes on."""


class NotPrunable(DoesNotApply):
    pass


class DivergedError(IwaeError):
    """Training met a value that is not finite."""

    def __init__(self, step: int, clue: str = "", run: object = None) -> None:
        """`run` says which of a pack's it was."""
        super().__init__(
            f"Training diverged at step {step}: the loss or the weights are NaN or infinite. "
            "Nothing from that step on was saved. Lower the learning rate, or check the data for extreme values." + clue
        )
        self.step, self.clue, self.run = step, clue, run

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return type(self), (self.step, self.clue)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise IwaeError(
            f"{purpose} needs {package}, from iwae's '{extra}' extra. Install it with: pip install {package}"
        ) from None
