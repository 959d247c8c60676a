"""Finding cells that lie far outside anything in the training data, such as -999 in a column near 1."""

from iwae.data.batches import Batch
from iwae.models.model import Model

EXTREME_DEVIATIONS = 100


def extreme_cells(model: Model, batch: Batch) -> dict[int, str]:
    """A sentence for each example that has one, by the example's number, with the wildest first."""
    deviations, columns = model.likelihood.deviations(batch.x).flatten(1).max(1)
    order = deviations.argsort(descending=True)
    rows = order[deviations[order] > EXTREME_DEVIATIONS].tolist()
    return {
        int(batch.examples[row]): f"{name_cell(model, batch, row, int(columns[row]))}, which is "
        f"{float(deviations[row]):.3g} standard deviations from the training mean. If it marks a gap, empty the cell."
        for row in rows
    }


def name_cell(model: Model, batch: Batch, row: int, column: int) -> str:
    names = model.schema.columns
    place = repr(names[column]) if names else column + 1
    return f"Example {batch.examples[row] + 1}, column {place}, holds {float(batch.x[row].flatten()[column]):g}"
