"""`Data`: a training, a validation and a test split, in memory or as PyTorch `Dataset`s or `DataLoader`s."""

from collections.abc import Sequence
from typing import Any

from iwae.base.errors import IwaeError
from iwae.data.schema import Schema
from iwae.data.splits import SPLITS, Split


class Data:
    """A training split, and optional validation and test splits. `load_dataset` returns one, with splits in memory.

    Args:
        train: A split, or a PyTorch `Dataset` or `DataLoader` whose items are `x`, or `(x, condition)`.
        validation: Likewise. Training reports its bound, and keeps the best epoch by it.
        test: Likewise.
        likelihood: A name, or a subclass of `iwae.Likelihood`. By default that of `train`, or else `bernoulli`.

    Examples:
        >>> iwae.Data(torch.utils.data.TensorDataset(torch.randn(100, 5)), likelihood="gaussian")
        Data('own data', train=100, likelihood='gaussian')
    """

    def __init__(self, train: Any, validation: Any = None, test: Any = None, *, likelihood: Any = None) -> None:
        self.own_likelihood = None if likelihood is None or isinstance(likelihood, str) else likelihood
        name, splits = likelihood_name(likelihood), [train, validation, test]
        if isinstance(train, Split) and name not in (None, train.schema.likelihood):
            from iwae.data.readers.matching import with_likelihood  # prepared data never get here

            splits = [with_likelihood(split, str(name)) if isinstance(split, Split) else split for split in splits]
        self.train, self.validation, self.test = splits
        self.schema = self.train.schema if isinstance(train, Split) else Schema(likelihood=name or "bernoulli")

    def splits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPLITS if getattr(self, name) is not None}

    def limited_to(self, sizes: Sequence[int] | None) -> "Data":
        """Returns at most so many training, validation and test examples, or all for None."""
        if sizes is None:
            return self
        splits = zip((self.train, self.validation, self.test), sizes, strict=True)
        return Data(*(split and split.subset(size) for split, size in splits), likelihood=self.own_likelihood)

    def __repr__(self) -> str:
        sizes = (f"{name}={len(part) if hasattr(part, '__len__') else '?'}" for name, part in self.splits().items())
        return f"Data({self.schema.name!r}, {', '.join(sizes)}, likelihood={self.schema.likelihood!r})"


def likelihood_name(likelihood: Any) -> str | None:
    """The built-in likelihood as for which data are prepared. A user's own class says which."""
    if likelihood is None or isinstance(likelihood, str):
        return likelihood
    if not hasattr(likelihood, "takes"):
        raise IwaeError(f"likelihood is {likelihood!r}: it should be a name, or a subclass of iwae.Likelihood.")
    return likelihood.takes
