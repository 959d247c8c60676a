"""The error that users can act on."""

from importlib import import_module
from types import ModuleType


class IwaeError(ValueError):
    """Bad input or a bad environment. The message names the cause and the fix, so commands print no traceback."""


class DivergedError(IwaeError):
    """Training met a value that is not finite."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"Training diverged at step {step}: the loss or the weights are NaN or infinite. "
            "Nothing from that step on was saved. Lower the learning rate, or check the data for extreme values."
        )
        self.step = step

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.step,)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise IwaeError(
            f"{purpose} needs {package}, from iwae's '{extra}' extra. Install it with: pip install {package}"
        ) from None
