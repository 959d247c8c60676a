"""What all figures share. They use no global pyplot state, and so work without a display."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

BLUE, ORANGE, GREY = "#1f6fb2", "#d9741a", "#8a8f98"
STYLE: Any = {
    "text.parse_math": False,  # a column named "$x$" stays text
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, "#2a9d6f", "#8e5bb5"]),
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE):
        yield


def new_axes(xlabel: str = "", ylabel: str = "") -> Any:
    return Figure(figsize=(4.8, 3.1), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def log_scale(axes: Any, axis: str) -> None:
    """Makes an axis logarithmic, with plain labels, since Matplotlib's maths parser is off."""
    getattr(axes, f"set_{axis}scale")("log")
    getattr(axes, f"{axis}axis").set_major_formatter("{x:,g}")
    getattr(axes, f"{axis}axis").set_minor_formatter("")


def mark(axes: Any, x: float, label: str) -> None:
    axes.axvline(x, color=ORANGE, ls="--")
    axes.text(x, 1.02, label, transform=axes.get_xaxis_transform(), ha="center", color=ORANGE, fontsize=9)


def shortened(name: str, length: int = 22) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"


def as_png(picture: Any) -> bytes:
    """Returns the PNG file of a Pillow image, or of a Matplotlib figure or axes."""
    buffer = io.BytesIO()
    if isinstance(picture, Image.Image):
        picture.save(buffer, "png")
    else:
        picture.figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return buffer.getvalue()


def image_grid(images: np.ndarray, columns: int, width: int = 600) -> Image.Image:
    """Tiles [count, channels, height, width] intensities in [0, 1], enlarged to about `width` without blurring."""
    images = images[:, :3] if images.shape[1] >= 3 else images[:, :1]
    tiles = np.pad(images.clip(0, 1), [(0, -len(images) % columns), (0, 0), (0, 1), (0, 1)], constant_values=0.5)
    _, channels, tall, wide = tiles.shape
    sheet = (
        tiles.reshape(-1, columns, channels, tall, wide).transpose(0, 3, 1, 4, 2).reshape(-1, columns * wide, channels)
    )
    pixels = (np.nan_to_num(sheet[:-1, :-1], nan=0.5) * 255).round().astype(np.uint8)
    image, zoom = Image.fromarray(pixels if channels == 3 else pixels[..., 0]), max(1, width // pixels.shape[1])
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
