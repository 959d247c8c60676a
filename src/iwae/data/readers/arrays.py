"""Arrays: which axis holds the examples, and whether they are images."""

import math
from collections.abc import Sequence

import numpy as np

from iwae.base import large_arrays, limits
from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.readers.column_roles import as_text, assign_roles, attach
from iwae.data.readers.examples import Examples, ImageShape, Request
from iwae.data.readers.float32 import narrowed
from iwae.data.readers.options import CHANNELS


def read_array(array: np.ndarray, request: Request, origin: str, transposed: bool | None = None) -> Examples:
    if array.dtype.names or (
        array.ndim == 2 and (request.table or request.options.likelihood == "mixed" or request.options.types)
    ):
        from iwae.data.readers import tabular  # pandas is slow to import

        return tabular.read_table(tabular.open_sheet(array, request, origin, keep_totals=True), request)
    if array.dtype.kind not in "biuf":
        raise IwaeError(f"{origin} holds {array.dtype} values, not real numbers. Convert it, or use a data frame.")
    if array.ndim == 0 or array.size == 0:
        raise IwaeError(f"{origin} has shape {array.shape}, so it holds no examples. Pass [examples, features].")
    large_arrays.check_room(array.size * min(array.itemsize, 4), origin)
    array = (
        np.ma.filled(array.astype(np.float64), np.nan) if isinstance(array, np.ma.MaskedArray) else np.asarray(array)
    )
    model = request.model
    if array.ndim == 1 and model and model.features not in (None, 1):
        raise IwaeError(f"Expected a batch [examples, features], not shape {list(array.shape)}. For one, use x[None].")
    array = array[:, None] if array.ndim == 1 else array
    transposed = examples_come_last([array.shape], request, origin) if transposed is None else transposed
    examples = _read_examples(np.moveaxis(array, -1, 0) if transposed else array, request, origin)
    examples.detected = {"transpose": True} if transposed else {}
    return examples


def _read_examples(array: np.ndarray, request: Request, origin: str) -> Examples:
    model = request.model
    if model and model.features and (not model.image_shape or model.features in array.shape[1:]):
        array = _flattened(array)
    limits.check_example(array.shape[1:], origin)
    if array.ndim == 2:
        return _read_matrix(array, request, origin)
    if named := request.options.named_columns():
        raise IwaeError(f"{origin} holds images, so it has no column {named[0]!r}. Leave that option out.")
    array, shape = _channels_first(array, request.options.image_shape, origin)
    return _narrowed(Examples(origin, _flattened(array), shape))


def examples_come_last(
    shapes: Sequence[Sequence[int]], request: Request, origin: str, counts: Sequence[int] = (), matlab: bool = False
) -> bool:
    """Whether the examples lie along the arrays' last axis.

    `shapes` are those of a source's splits, and `counts` the numbers of their labels.
    """
    options = request.options
    if options.transpose is not None:
        return options.transpose
    if request.model and request.model.features:
        # As in training, unless the array fits only as the model's own samples are laid out.
        fits_first, fits_last = (
            math.prod(shape) == request.model.features for shape in (shapes[0][1:], shapes[0][:-1])
        )
        return bool(request.remembered("transpose")) and (fits_last or not fits_first)
    first, last = {tuple(shape[1:]) for shape in shapes}, {tuple(shape[:-1]) for shape in shapes}
    clues = [(len(first) == 1, len(last) == 1)]
    if counts:
        clues.append((counts[0] == shapes[0][0], counts[0] == shapes[0][-1]))
    if options.image_shape and not options.named_columns():
        size = math.prod(options.image_shape)
        clues.insert(0, (math.prod(shapes[0][1:]) == size, math.prod(shapes[0][:-1]) == size))
    for fits_first, fits_last in clues:
        if fits_first != fits_last:
            return fits_last
    if matlab:  # whose users keep examples in columns as often as in rows
        shape = shapes[0]
        if shape[-1] >= shape[0]:
            raise IwaeError(
                f"{origin} has shape {tuple(shape)}: it may hold {shape[-1]:,} examples along its last axis (columns) "
                f"or {shape[0]:,} along its first (rows). For images, set image_shape to [height, width]. "
                "Otherwise set transpose to true for columns, or false for rows."
            )
        log.warning(
            f"{origin} has shape {tuple(shape)}, and is read as {shape[0]:,} examples. If its columns are the "
            "examples, set transpose to true; false confirms the rows."
        )
    return False


def full_shape(shape: Sequence[int]) -> ImageShape:
    return (shape[0] if len(shape) == 3 else 1, shape[-2], shape[-1])


def _read_matrix(array: np.ndarray, request: Request, origin: str) -> Examples:
    roles = assign_roles(None, array.shape[1], request, origin)
    if len(roles.features) == array.shape[1]:
        return _narrowed(Examples(origin, array))
    numbers = [column + 1 for column in roles.features]
    examples = _narrowed(Examples(origin, array.take(roles.features, axis=1), column_numbers=numbers))
    for role, column in roles.aside.items():
        attach(examples, role, as_text(array[:, column].tolist(), role, origin))
    return examples


def _channels_first(array: np.ndarray, given: Sequence[int] | None, origin: str) -> tuple[np.ndarray, ImageShape]:
    readings = [array[:, None]] if array.ndim == 3 else [array, np.moveaxis(array, -1, 1)] if array.ndim == 4 else []
    if given:
        fitting = [reading for reading in readings if reading.shape[-len(given) :] == tuple(given)][:1]
    else:
        fitting = [reading for reading in readings if reading.shape[1] in CHANNELS]
    if len(fitting) != 1:
        problem = f"does not hold images of shape {list(given)}" if given else "does not show which axis is which"
        raise IwaeError(
            f"{origin} has examples of shape {array.shape[1:]}, and {problem}. Set image_shape to their "
            "[channels, height, width], or reshape the array to [examples, features]."
        )
    return fitting[0], full_shape(fitting[0].shape[1:])


def _flattened(array: np.ndarray) -> np.ndarray:
    return large_arrays.contiguous(array).reshape(len(array), -1)


def _narrowed(examples: Examples) -> Examples:
    values = examples.values
    if values.dtype == bool:
        examples.values = large_arrays.contiguous(values, np.uint8)
    elif values.dtype not in (np.uint8, np.float32):
        examples.values = narrowed(values, examples)
    return examples
