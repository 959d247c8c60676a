"""The built-in data sets, with the paper's splits."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from iwae.base.errors import IwaeError
from iwae.data.dataset import Data
from iwae.data.readers.downloads import RemoteFile, fetch, find_in
from iwae.data.readers.idx import parse_idx
from iwae.data.schema import Binarisation, Schema
from iwae.data.splits import Split

IDX_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
MNIST_SHA256 = (
    "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
FASHION_SHA256 = (
    "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
FASHION_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
FIXED_SHA256 = {
    "binarized_mnist_train.amat": "ad693b29f94c14277b095f5238ddefbbdaaae0939789dd2f4f0205278cee3e4d",
    "binarized_mnist_valid.amat": "1de3d397c40fe8eeb33dafd4099a1f665ec01e96d9be234aaeeac8a34930e2e2",
    "binarized_mnist_test.amat": "e6687bfea3f820c174f33b7865140b2a2dd2930ef786f35d45795fc193b5ab2c",
}
FIXED_URLS = (
    "http://www.cs.toronto.edu/~larocheh/public/datasets/binarized_mnist/",
    "https://raw.githubusercontent.com/riannevdberg/sylvester-flows/"
    "32dde9b7d696fee94f946a338182e542779eecfe/data/MNIST_static/",
)
OMNIGLOT = RemoteFile(
    "omniglot",
    "chardata.mat",
    "git:016a3536ffe5e1d38e42563a18d7a78bfaf643ec",
    ("https://raw.githubusercontent.com/yburda/iwae/master/datasets/OMNIGLOT/chardata.mat",),
)
MNIST_VALIDATION, OMNIGLOT_VALIDATION = 400, 1345

Part = tuple[np.ndarray, np.ndarray | None]
"""Images, and their labels if there are any."""


def mnist() -> Data:
    package = Path(__file__).resolve().parents[2]
    installed, checkout = package / "bundled/data/mnist", package.parents[1] / "data/mnist"
    folder = installed if installed.is_dir() else checkout
    contents = []
    for name, sha256 in zip(IDX_NAMES, MNIST_SHA256, strict=True):
        if (content := find_in(folder, RemoteFile("mnist", name, f"sha256:{sha256}", ()))) is None:
            raise IwaeError(f"{folder / name}.gz is missing. Restore it with git, or install iwae again.")
        contents.append(content)
    return _from_idx("mnist", contents)


def fashion_mnist() -> Data:
    files = zip(IDX_NAMES, FASHION_SHA256, strict=True)
    remote = [RemoteFile("fashion_mnist", name, f"sha256:{sha}", (f"{FASHION_URL}{name}.gz",)) for name, sha in files]
    return _from_idx("fashion_mnist", [fetch(file) for file in remote])


def mnist_fixed() -> Data:
    parts: list[Part] = []
    for name, sha256 in FIXED_SHA256.items():
        text = fetch(RemoteFile("mnist_fixed", name, f"sha256:{sha256}", tuple(url + name for url in FIXED_URLS)))
        parts.append((np.frombuffer(text.translate(None, b" \r\n"), np.uint8).reshape(-1, 784) - ord("0"), None))
    return _assemble("mnist_fixed", "fixed", parts)


def omniglot() -> Data:
    from scipy.io import loadmat

    content = loadmat(io.BytesIO(fetch(OMNIGLOT)))

    def read(images: str, alphabets: str) -> tuple[np.ndarray, np.ndarray]:
        column_major = content[images].T.reshape(-1, 28, 28)
        return column_major.transpose(0, 2, 1).astype(np.float32), content[alphabets].argmax(0)

    images, labels = read("data", "target")
    order = np.random.RandomState(123).permutation(len(images))
    held_out = _hold_out(images[order], labels[order], OMNIGLOT_VALIDATION)
    return _assemble("omniglot", "dynamic", [*held_out, read("testdata", "testtarget")])


BUILTIN: dict[str, Callable[[], Data]] = {load.__name__: load for load in (mnist, omniglot, mnist_fixed, fashion_mnist)}


def _from_idx(name: str, contents: list[bytes]) -> Data:
    images, labels, test_images, test_labels = map(parse_idx, contents, IDX_NAMES)
    return _assemble(name, "dynamic", [*_hold_out(images, labels, MNIST_VALIDATION), (test_images, test_labels)])


def _hold_out(images: np.ndarray, labels: np.ndarray, count: int) -> list[Part]:
    return [(images[:-count], labels[:-count]), (images[-count:], labels[-count:])]


def _assemble(name: str, binarisation: Binarisation, parts: list[Part]) -> Data:
    schema = Schema(name, "bernoulli", binarisation, features=784, image_shape=(1, 28, 28), builtin=True)
    splits = [
        Split(torch.from_numpy(np.ascontiguousarray(images).reshape(-1, 784)), schema, np.arange(len(images)), labels)
        for images, labels in parts
    ]
    return Data(*splits)
