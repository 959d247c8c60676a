"""Files of arrays, and folders of images."""

import gzip
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin
from scipy.io import savemat

from iwae.base.errors import IwaeError
from iwae.data.readers.load import load_dataset
from tests.helpers import FIXTURES

SHARED = Path(__file__).resolve().parents[3] / "shared/data"
COLOUR = np.random.default_rng(0).integers(0, 256, (20, 6, 5, 3), np.uint8)
GREY = np.ascontiguousarray(COLOUR[..., 0])
FLAT, LABELS = GREY.reshape(20, 30), np.arange(20) % 3


def assert_holds(data, expected):
    rows = np.concatenate([split.rows for split in data.splits().values()])
    assert sorted(rows) == list(range(len(expected)))
    for split in data.splits().values():
        assert split.values.is_contiguous()
        np.testing.assert_array_equal(split.values, expected.reshape(len(expected), -1)[split.rows])


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def save_hdf5(path, arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(arrays)


def save_images(folder, images):
    for name, pixels in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)


SAVERS = {"a.npz": lambda path, arrays: np.savez(path, **arrays), "a.mat": savemat, "a.h5": save_hdf5}


def test_single_arrays(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(GREY))
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(gzip.compress(idx(GREY)))
    for source in (tmp_path / "a.npy", str(tmp_path / "a-idx3-ubyte.gz"), GREY, torch.from_numpy(GREY), GREY.tolist()):
        data = load_dataset(source)
        assert_holds(data, GREY)
        assert (data.schema.image_shape, data.train.values.dtype) == ((1, 6, 5), torch.uint8)


@pytest.mark.parametrize("array", [COLOUR, COLOUR.transpose(0, 3, 1, 2)])
def test_colour_is_flattened_channels_first(array):
    data = load_dataset(array)
    assert_holds(data, COLOUR.transpose(0, 3, 1, 2))
    assert data.schema.image_shape == (3, 6, 5)


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    "keys", [("train", "valid", "test"), ("x_train", "x_val", "x_test"), ("data", "valdata", "testdata")]
)
def test_keys_give_splits_and_labels(tmp_path, name, keys):
    cuts = {"train": slice(12), "val": slice(12, 15), "test": slice(15, 20)}
    arrays = {key: FLAT[cut] for key, cut in zip(keys, cuts.values(), strict=True)}
    SAVERS[name](tmp_path / name, arrays | {f"y_{split}": LABELS[cut] for split, cut in cuts.items()})
    data = load_dataset(tmp_path / name)
    assert_holds(data, FLAT)
    assert (data.validation.rows.tolist(), data.test.rows.tolist()) == ([12, 13, 14], [15, 16, 17, 18, 19])
    assert np.array_equal(data.train.labels, LABELS[data.train.rows])


@pytest.mark.parametrize("name", SAVERS)
def test_several_arrays_need_a_key(tmp_path, name):
    SAVERS[name](tmp_path / name, {"raw": FLAT, "clean": FLAT // 2, "kind": LABELS})
    with pytest.raises(IwaeError, match=r"'raw' \(20, 30\).* Set key"):
        load_dataset(tmp_path / name)
    data = load_dataset(tmp_path / name, key="clean", label_column="kind")
    assert_holds(data, FLAT // 2)
    assert np.array_equal(data.test.labels, LABELS[data.test.rows])


def test_matlab_columns_are_never_guessed(tmp_path):
    savemat(tmp_path / "a.mat", {"faces": FLAT[:, :12].T})
    with pytest.raises(IwaeError, match=r"20 examples along its last axis.*image_shape.*transpose"):
        load_dataset(tmp_path / "a.mat")
    assert_holds(load_dataset(tmp_path / "a.mat", image_shape=(4, 3)), FLAT[:, :12])
    assert_holds(load_dataset(tmp_path / "a.mat", transpose=True), FLAT[:, :12])
    assert_holds(load_dataset(tmp_path / "a.mat", transpose=False), FLAT[:, :12].T)


def test_matlab_hdf5_files_keep_matlabs_axes(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["x"] = FLAT.T
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    assert_holds(load_dataset(tmp_path / "a.mat", transpose=False), FLAT)


def test_complex_matlab_values_are_refused(tmp_path):
    savemat(tmp_path / "a.mat", {"x": FLAT + 1j})
    with pytest.raises(IwaeError, match="complex"):
        load_dataset(tmp_path / "a.mat", transpose=False)


def test_a_folder_of_idx_files(tmp_path):
    for split, cut in (("train", slice(15)), ("t10k", slice(15, 20))):
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(GREY[cut]))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx(LABELS[cut]))
    data = load_dataset(tmp_path)
    assert_holds(data, GREY)
    assert np.array_equal(data.test.labels, LABELS[15:])


def test_pickles_are_refused(tmp_path):
    objects = np.array([[{}, 1], [2, 3]], dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects)
    for name, key in (("a.npy", None), ("a.npz", "x")):
        with pytest.raises(IwaeError, match="pickled"):
            load_dataset(tmp_path / name, key=key)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5", "a.idx", "a.xlsx"])
def test_damaged_files_are_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not what it claims " * 20)
    with pytest.raises(IwaeError, match=name):
        load_dataset(tmp_path / name)


def test_a_huge_declared_shape_is_refused_unread(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    (tmp_path / "a.idx").write_bytes(bytes([0, 0, 8, 2]) + struct.pack(">2I", 10**6, 10**6))
    for name in ("a.npy", "a.idx"):
        with pytest.raises(IwaeError, match="the limit"):
            load_dataset(tmp_path / name)


def test_image_folders_give_labels_ids_and_splits(tmp_path):
    names = [f"{'cat' if index < 8 else 'dog'}/{index:03}.PNG" for index in range(20)]
    save_images(tmp_path / "Pets/train", dict(zip(names[:16], COLOUR, strict=False)))
    save_images(tmp_path / "Pets/test", dict(zip(names[16:], COLOUR[16:], strict=True)))
    (tmp_path / "Pets/train/._cat.png").write_bytes(b"left by macOS")
    data = load_dataset(tmp_path / "Pets")
    assert_holds(data, COLOUR.transpose(0, 3, 1, 2))
    assert (data.schema.name, data.schema.likelihood) == ("pets", "discretised")
    assert data.test.ids.tolist() == names[16:]
    assert data.train.labels.tolist() == [names[row][:3] for row in data.train.rows]


def test_images_of_several_sizes_need_image_shape(tmp_path):
    save_images(tmp_path, {"a.png": GREY[0], "b.png": GREY[1], "c.png": np.full((12, 10), 9, np.uint8)})
    with pytest.raises(IwaeError, match=r"c\.png has height and width \[12, 10\]"):
        load_dataset(tmp_path)
    assert_holds(load_dataset(tmp_path, image_shape=[6, 5]), np.stack([*GREY[:2], np.full((6, 5), 9)]))


@pytest.mark.parametrize(
    ("pixels", "likelihood"), [(GREY.astype(np.uint16) * 200, "gaussian"), (GREY > 99, "bernoulli")]
)
def test_other_depths_keep_their_values(tmp_path, pixels, likelihood):
    save_images(tmp_path, {f"{index:02}.png": image for index, image in enumerate(pixels)})
    data = load_dataset(tmp_path)
    assert_holds(data, pixels)
    assert data.schema.likelihood == likelihood


@pytest.mark.parametrize("side", [9000, 60000])
def test_an_image_bomb_is_refused_from_its_header(tmp_path, side):
    save_images(tmp_path, {"a.png": GREY[0]})
    png = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">2I", side, side) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(IwaeError, match=r"a\.png decodes to more than the limit"):
        load_dataset(tmp_path)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the Frey faces and Omniglot are not beside the repository")
def test_frey_faces_and_omniglot():
    faces = load_dataset(SHARED / "frey_faces/frey_rawface.mat", image_shape=[28, 20])
    assert (faces.train.shape, faces.schema.likelihood) == ((1573, 560), "discretised")
    drawings = load_dataset(SHARED / "omniglot_resized/omniglot28.npz", label_column="alphabet")
    assert (drawings.train.shape, len(set(drawings.train.labels))) == ((25968, 784), 50)


def only_image(folder):
    train = load_dataset(folder, validation_fraction=0, test_fraction=0).train
    return train.values.reshape(train.schema.image_shape).squeeze().numpy()


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("where", ["exif", "xmp"])
def test_an_images_orientation_is_applied_wherever_it_is_kept(tmp_path, name, where):
    exif, text, xmp = Image.Exif(), PngImagePlugin.PngInfo(), '<rdf:Description tiff:Orientation="6"/>'
    exif[0x0112] = 6
    text.add_itxt("XML:com.adobe.xmp", xmp)
    kept = (
        {"exif": exif} if where == "exif" else {"pnginfo": text, "xmp": xmp.encode(), "tiffinfo": {700: xmp.encode()}}
    )
    Image.fromarray(COLOUR[0]).save(tmp_path / name, lossless=True, **kept)
    np.testing.assert_array_equal(only_image(tmp_path), np.rot90(COLOUR[0], -1).transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_a_grey_palette_is_one_channel(tmp_path, name):
    Image.fromarray(GREY[0]).convert("P").save(tmp_path / name)
    np.testing.assert_array_equal(only_image(tmp_path), GREY[0])


def test_a_12_bit_pgm_keeps_its_levels(tmp_path):
    levels = np.arange(4096).reshape(64, 64)
    (tmp_path / "a.pgm").write_bytes(b"P5 64 64 4095\n" + levels.astype(">u2").tobytes())
    np.testing.assert_array_equal(only_image(tmp_path), levels)


@pytest.mark.parametrize("form", ["cell", "char"])
def test_matlabs_text_labels(tmp_path, form):
    words = ["cat", "größe"] * 10

    def text(file, name, rows):
        dataset = file.create_dataset(name, data=np.array([[ord(letter) for letter in row] for row in rows], "u2").T)
        dataset.attrs["MATLAB_class"] = np.bytes_("char")
        return dataset.ref

    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["x"] = np.arange(60.0).reshape(20, 3).T
        if form == "char":
            text(file, "kind", [word.ljust(5) for word in words])
        else:
            file.create_dataset(
                "kind", data=[[text(file, f"#refs#/{i}", [w]) for i, w in enumerate(words)]], dtype=h5py.ref_dtype
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3")
    train = load_dataset(path, label_column="kind").train
    assert train.labels.tolist() == [words[row] for row in train.rows]


@pytest.mark.parametrize(("folder", "first", "step"), [("turned", 0, 10), ("deep", 1000, 10)])
def test_a_turned_tiff_and_a_deep_png_with_alpha_keep_their_pixels(folder, first, step):
    data = load_dataset(FIXTURES / "images" / folder, validation_fraction=0, test_fraction=0)
    assert data.schema.image_shape == (1, 4, 6)
    assert data.train.values[0].tolist() == list(range(first, first + 24 * step, step))
