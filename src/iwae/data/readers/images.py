"""Folders of images. Sub-folders give labels, and paths within the folder give ids."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from iwae.base import large_arrays, limits
from iwae.base.errors import IwaeError
from iwae.base.opening import reading
from iwae.base.progress import Progress, log
from iwae.data.readers.column_roles import attach
from iwae.data.readers.examples import Examples, ImageShape, Request

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow hands some others to outside programs
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
ORIENTATION, QUARTER_TURNS = 0x0112, (5, 6, 7, 8)  # in EXIF


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in CLUTTER


def read_images(source: Path, request: Request) -> Examples:
    """A folder, or one image."""
    folder = source if source.is_dir() else source.parent
    names, others = list_images(folder) if source.is_dir() else ([source.name], [])
    if others:
        log.warning(f"{folder}: left out {len(others):,} files that are not images, such as {min(others)}.")
    given = request.options.image_shape
    sizes, modes = zip(*(_inspect(folder / name) for name in names), strict=True)
    if not given and len(set(sizes)) > 1:
        odd = next(index for index, size in enumerate(sizes) if size != sizes[0])
        raise IwaeError(
            f"In {folder}, {names[odd]} has height and width {list(sizes[odd])}, but {names[0]} has {list(sizes[0])}. "
            "Set image_shape to [height, width] to resize them all."
        )
    deep = [mode.startswith(("I", "F")) for mode in modes]
    if any(deep) and not all(deep):
        raise IwaeError(
            f"In {folder}, {names[deep.index(True)]} has more than 8 bits a pixel, but {names[deep.index(False)]} does "
            "not. Save them all at one depth."
        )
    colour = any(mode not in ("1", "L", "LA") for mode in modes) and not any(deep)
    channels = given[0] if given and len(given) == 3 else 3 if colour else 1
    if channels not in (1, 3):
        raise IwaeError(
            f"image_shape asks for {channels} channels, but a folder's images have 1 or 3. Use one of these."
        )
    height, width = given[-2:] if given else sizes[0]
    shape = (channels, height, width)
    limits.check_example(shape, str(source))
    if resized := sum(size != (height, width) for size in sizes):
        log.warning(f"{source}: resized {resized:,} of {len(names):,} images to height {height} and width {width}.")
    if colour and channels == 1:
        log.warning(f"{source}: turned colour images grey, to give one channel.")

    values = large_arrays.empty((len(names), *shape), np.float32 if any(deep) else np.uint8)
    transparent = 0
    with Progress("Reading images", len(names), "images") as progress:
        for row, name in enumerate(names):
            values[row], on_white = _decode(folder / name, shape, deep[row])
            transparent += on_white
            progress.advance(1)
    if transparent:
        log.warning(f"{source}: laid {transparent:,} images with transparent pixels on white.")
    if set(modes) == {"1"} and not resized and (request.model is None or request.model.likelihood == "bernoulli"):
        np.minimum(values, 1, out=values)
    examples = Examples(str(source), values.reshape(len(names), -1), shape, ids=np.array(names))
    examples.row_name = names.__getitem__
    if any("/" in name for name in names):
        attach(examples, "label_column", np.array([name.rpartition("/")[0] for name in names]))
    return examples


def list_images(folder: Path) -> tuple[list[str], list[str]]:
    """The images, and the other files."""

    def fail(error: OSError) -> None:
        raise error

    names: list[str] = []
    others: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent)
        above = {step.resolve() for step in (here, *here.parents)} if folders else set()  # a link may lead back up
        folders[:] = [name for name in folders if is_visible(name) and (here / name).resolve() not in above]
        for name in filter(is_visible, files):
            (names if name.lower().endswith(SUFFIXES) else others).append((here / name).relative_to(folder).as_posix())
    if not names:
        raise IwaeError(
            f"{folder} holds no images ({', '.join(SUFFIXES)}), and no splits such as train.csv and test.csv. "
            "Give the path of the data file itself."
        )
    return sorted(names), others


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image

    too_large = IwaeError(f"{path} decodes to more than the limit of {limits.IMAGE_PIXELS:,} pixels. Make it smaller.")
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is turned.
    with reading(str(path), "an image"), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file, formats=FORMATS)
        except Image.DecompressionBombError:
            raise too_large from None
        except Image.UnidentifiedImageError:
            raise IwaeError(f"{path} is damaged, or is none of {', '.join(FORMATS)}. Save it again as one.") from None
        with image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise too_large
            yield _deep_grey_on_white(image) if _is_deep_grey_with_alpha(image) else image


def _is_deep_grey_with_alpha(image: Any) -> bool:
    return image.format == "PNG" and (
        image.tile[0][3] == "LA;16B" or (image.mode[0] == "I" and "transparency" in image.info)
    )


def _deep_grey_on_white(image: Any) -> "Image":
    """Pillow would cut such a PNG to 8 bits, so its four bytes a pixel are decoded as they are."""
    from PIL import Image, ImageOps

    if image.mode == "RGBA":
        image.tile = [image.tile[0]._replace(args="RGBA")]
        grey, alpha = np.moveaxis(np.asarray(ImageOps.exif_transpose(image)).view(">u2") / 65535, 2, 0)
    else:
        grey = np.asarray(ImageOps.exif_transpose(image)) / 65535
        alpha = grey != image.info["transparency"] / 65535
    return Image.fromarray((65535 * (alpha * grey + 1 - alpha)).round().astype(np.float32))


def _inspect(path: Path) -> tuple[tuple[int, int], str]:
    """Height, width and mode."""
    from PIL import ImageOps

    with _opened(path) as image:
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a camera's JPEG with previews
            raise IwaeError(f"{path} holds several frames. Save each as an image of its own.")
        mode = image.mode
        if mode in ("P", "PA"):  # which palette entries are used shows only in the pixels
            red, green, blue = (np.asarray(band) for band in image.convert("RGBA").split()[:3])
            mode = "L" if (red == green).all() and (green == blue).all() else "RGB"
        # EXIF or XMP may turn it, and Pillow turns some formats as it decodes them.
        upright = ImageOps.exif_transpose(image) if image.getexif().get(ORIENTATION) in QUARTER_TURNS else image
        return (upright.height, upright.width), mode


def _decode(path: Path, shape: ImageShape, deep: bool) -> tuple[np.ndarray, bool]:
    """[channels, height, width], and whether any pixel was transparent."""
    from PIL import Image, ImageOps

    with _opened(path) as stored:
        # Pillow stretches a deep PGM file's levels to 16 bits.
        decoder, _, _, arguments = cast(Any, stored).tile[0] if deep and stored.format == "PPM" else [None] * 4
        top_level = cast(Any, arguments)[-1] if decoder in ("ppm", "ppm_plain") else None
        image = ImageOps.exif_transpose(stored)
        transparent = False
        if image.has_transparency_data and not deep:
            image = image.convert("RGBA")
            transparent = bool(np.asarray(image.getchannel("A")).min() < 255)
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        image = image.convert("F" if deep else "L" if shape[0] == 1 else "RGB")
        pixels = np.asarray(image.resize((shape[2], shape[1]), Image.Resampling.BICUBIC))
    if top_level:
        pixels = np.round(pixels * (top_level / 65535))
    return np.moveaxis(np.atleast_3d(pixels), -1, 0), transparent
