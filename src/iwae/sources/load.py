"""`load_dataset`: the one way in for built-in sets and users' data."""

from iwae.core.data import Data
from iwae.core.validation import check_choice
from iwae.sources.builtin import BUILTIN


def load_dataset(source: str) -> Data:
    check_choice("dataset", source, list(BUILTIN))
    return BUILTIN[source]()
