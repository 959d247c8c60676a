"""Live scalars and images in TensorBoard."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from iwae.base.errors import IwaeError, import_extra
from iwae.base.files import PathLike
from iwae.models.run import Run
from iwae.runs.run_folder import RunFolder
from iwae.training.hooks import Hook

Images = Mapping[str, Tensor]
Formatter = Callable[[Images], Images]
"""Turns named tensors into named pictures: [height, width] or [3, height, width], from 0 to 1."""


def middle_slices(images: Images) -> Images:
    """Returns pictures for `TensorBoard`: each image, and the middle slice of each channel of a volume.

    An image is [height, width] or [channels, height, width], and a volume [channels, depth, height, width], or a batch.
    """
    return _slices(images, lambda volume, _: volume.shape[1] // 2)


def object_slices(labels: str) -> Formatter:
    """Cuts every volume at the depth where the one named `labels` has the most voxels above 0."""

    def formatter(images: Images) -> Images:
        if labels not in images:
            raise IwaeError(f"There is no volume named {labels!r} to slice through. The names are {', '.join(images)}.")

        def depth(volume: Tensor, example: int) -> int:
            marks = images[labels][example] if images[labels].ndim == 5 else images[labels]
            counts = (marks > 0).movedim(-3, 0).flatten(1).sum(1)
            return int(counts.argmax()) if counts.any() else volume.shape[1] // 2

        return _slices(images, depth)

    return formatter


class TensorBoard(Hook):
    """A hook that writes metrics and images for TensorBoard.

    Args:
        path: A folder for the events, or a `RunFolder`.
        images: A function of the run that returns tensors by name. It is called after each epoch.
        formatter: Turns those tensors into pictures.
        every: Steps from one write of the scalars to the next.
    """

    def __init__(
        self,
        path: PathLike | RunFolder,
        *,
        images: Callable[[Run], Images] | None = None,
        formatter: Formatter = middle_slices,
        every: int | None = 100,
    ) -> None:
        import_extra("tensorboard", "tensorboard", "The TensorBoard hook")
        self.path, self.images, self.formatter, self.every = path, images, formatter, every

    def before_training(self, run: Run) -> None:
        from torch.utils.tensorboard import SummaryWriter

        path = self.path.path / "tensorboard" if isinstance(self.path, RunFolder) else Path(self.path)
        earlier = set(path.glob("events.*"))
        # purge_step hides what a killed run wrote after its last checkpoint.
        self.writer = SummaryWriter(str(path), purge_step=run.step + 1, flush_secs=5)
        if isinstance(self.path, RunFolder):
            for events in set(path.glob("events.*")) - earlier:
                self.path.claim(f"tensorboard/{events.name}")

    def after_batches(self, run: Run) -> None:
        for name, value in ({"nll": run.batch_nll} | run.averages).items():
            self.writer.add_scalar(f"batch/{name}", value, run.step)

    def after_epoch(self, run: Run) -> None:
        for name, value in run.history[-1].items():
            if name != "step":
                self.writer.add_scalar(f"epoch/{name}", value, run.step)
        if self.images is not None:
            with run.model.evaluating():
                for name, picture in self.formatter(self.images(run)).items():
                    self.writer.add_image(name, picture, run.step, dataformats="HW" if picture.ndim == 2 else "CHW")

    def after_training(self, run: Run) -> None:
        self.writer.close()

    def on_stop(self, run: Run, error: BaseException) -> None:
        self.writer.close()


def _slices(images: Images, depth: Callable[[Tensor, int], int]) -> dict[str, Tensor]:
    pictures = {}
    for name, tensor in images.items():
        tensor = torch.as_tensor(tensor).detach().cpu()
        if not 2 <= tensor.ndim <= 5:
            raise IwaeError(f"{name} is {list(tensor.shape)}. A picture needs 2 to 5 axes, or a formatter of your own.")
        if tensor.ndim == 2 or (tensor.ndim == 3 and len(tensor) == 3):
            pictures[name] = _stretched(tensor)
            continue
        for example, part in enumerate(tensor if tensor.ndim == 5 else [tensor]):
            tag = f"{name}/example_{example}" if tensor.ndim == 5 else name
            planes = part[:, depth(part, example)] if part.ndim == 4 else part
            pictures |= {f"{tag}/channel_{channel}": _stretched(plane) for channel, plane in enumerate(planes)}
    return pictures


def _stretched(picture: Tensor) -> Tensor:
    """Scales a picture to [0, 1]. Missing cells are grey, and a constant picture keeps its value, clipped."""
    picture = picture.float()
    known = picture[picture.isfinite()]
    if len(known) and known.max() > known.min():
        picture = (picture - known.min()) / (known.max() - known.min())
    return picture.nan_to_num(0.5).clamp(0, 1)
