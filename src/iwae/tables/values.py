"""Between a table's own values, which rules read, and the tensors that its model takes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from iwae.data.columns import for_model, from_model
from iwae.models.mixed import with_gumbel_noise
from iwae.models.model import Model
from iwae.rules import book, keeping
from iwae.rules.rows import Rows
from iwae.sheets.columns import Column
from iwae.tables import inference
from iwae.tables.space import Space

FLOAT32_ERROR = 2.0**-22


def as_tensor(values: Sequence[np.ndarray], columns: Sequence[Column]) -> Tensor:
    x = np.empty((len(values), len(values[0])), np.float32)
    with np.errstate(over="ignore"):
        for position, own in enumerate(for_model(values, columns)):
            x[position] = own
    return torch.from_numpy(x).T.contiguous()


def as_rows(x: Tensor, columns: Sequence[Column]) -> Rows:
    """The way back, as far as float32 allows, for rows whose table is not at hand."""
    return Rows(dict(enumerate(from_model(x.numpy(), columns, valid=False))), columns, blur=FLOAT32_ERROR)


def rules_of(model: Model) -> list[keeping.Rule]:
    return book.from_json(model.schema.rules)


def keeping_rules(
    model: Model, space: Space, rows: Rows, proposed: Tensor, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Returns the rows' values with the `proposed` ones in their gaps, as far as the model's rules allow those.

    A class that breaks a rule gives way to the likeliest that does not or, with `rng`, to a draw among them.
    """
    known = list(rows.values.values())

    def ranking(position: int, chosen: np.ndarray) -> np.ndarray:
        x = proposed[torch.from_numpy(chosen)].index_fill(1, torch.tensor(position), torch.nan)
        logs = inference.expectations(model, space, x, 8)[:, space.places(position)].clamp(min=1e-30).log()
        if rows.columns[position].rare:  # a word that the model cannot name comes last
            logs[:, -1] = -torch.inf
        return (logs if rng is None else with_gumbel_noise(logs, rng)).argsort(1, descending=True).numpy()

    return keeping.completed(rules_of(model), rows, from_model(proposed.numpy(), rows.columns, known), ranking)


def within_bins(x: Tensor, columns: Sequence[Column], rng: np.random.Generator) -> Tensor:
    """Where the model sees values more coarsely than the table has them, a drawn one lies anywhere in its bin."""
    widths = torch.tensor([column.bin_width or column.step * bool(column.exact_step) for column in columns])
    return x + widths * (torch.from_numpy(rng.random(x.shape, np.float32)) - 0.5) if widths.any() else x
