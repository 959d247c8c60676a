"""Writing results: images in the background, and volumes as HDF5."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from iwae.base.errors import IwaeError, import_extra
from iwae.base.files import PathLike, replacing
from iwae.base.validation import check_count

MOST_WAITING = 64


class ImageWriter:
    """Saves images in the background. Use it in a `with` block, whose end raises any error of a worker.

    Args:
        workers: Threads that encode and write.
    """

    def __init__(self, workers: int = 2) -> None:
        self.pool = ThreadPoolExecutor(check_count("workers", workers))
        self.waiting: deque[Future[None]] = deque()

    def write(self, path: PathLike, image: Any) -> None:
        """Saves an image of [height, width] or [1 or 3, height, width]: uint8, or floats from 0 to 1."""
        while self.waiting and (self.waiting[0].done() or len(self.waiting) >= MOST_WAITING):
            self.waiting.popleft().result()
        pixels = torch.as_tensor(image).detach().to("cpu", copy=True)  # the caller may go on to change it
        if pixels.ndim != 2 and (pixels.ndim != 3 or len(pixels) not in (1, 3)):
            raise IwaeError(
                f"The image for {path} is {list(pixels.shape)}: it should be [H, W], [1, H, W] or [3, H, W]."
            )
        self.waiting.append(self.pool.submit(_save_image, Path(path), pixels))

    def close(self) -> None:
        self.pool.shutdown()
        while self.waiting:
            self.waiting.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.pool.shutdown()


def write_predictions(path: PathLike, predictions: Any, **others: Any) -> None:
    """Writes a gzip-compressed HDF5 file with the data set `predictions`, and one for each further keyword."""
    h5py = import_extra("h5py", "hdf5", "Writing HDF5")
    with replacing(path) as file, h5py.File(file, "w") as hdf5:
        for name, values in {"predictions": predictions, **others}.items():
            array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
            hdf5.create_dataset(name, data=array, compression="gzip" if array.ndim else None)


def save_picture(path: Path, picture: Image.Image) -> None:
    if (kind := Image.registered_extensions().get(path.suffix.lower())) not in Image.SAVE:
        raise IwaeError(f"Cannot write {path}: its extension names no image format. Use .png or .jpg.")
    with replacing(path) as file:
        picture.save(file, kind, quality=95)


def _save_image(path: Path, pixels: torch.Tensor) -> None:
    if pixels.dtype != torch.uint8:
        pixels = (pixels.float().clamp(0, 1) * 255).round().to(torch.uint8)
    save_picture(path, Image.fromarray((pixels.permute(1, 2, 0).squeeze(2) if pixels.ndim == 3 else pixels).numpy()))
