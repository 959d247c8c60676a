"""Arrays and folders that are larger than memory."""

import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import iwae
from iwae.base import large_arrays
from iwae.data.datafile import load_data, save_data

CAP = 900 * 2**20  # PyTorch itself takes about half

TRAIN = """
import sys, iwae
from iwae.data.datafile import load_data, save_data
save_data(iwae.load_dataset(sys.argv[1], likelihood="bernoulli"), "prepared")
data = load_data("prepared")
run = iwae.fit(iwae.mlp(data, latent=2, hidden=[4]), data, epochs=1)
print(sum(map(len, data.splits().values())), run.step)
"""


def pictures(count, side):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8)


@pytest.mark.parametrize("form", ["bytes", "doubles", "gaps", "splits", "folder"])
def test_mapped_data_are_those_that_memory_would_hold(form, tmp_path, monkeypatch):
    images, source = pictures(30, 8), tmp_path / ("own" if form in ("splits", "folder") else "own.npy")
    if form == "folder":
        source.mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(source / f"{number}.png")
    elif form == "splits":
        source.mkdir()
        np.save(source / "x_train.npy", images[:20]), np.save(source / "x_test.npy", images[20:])
    else:
        np.save(source, {"bytes": images, "doubles": images / 255, "gaps": np.where(images > 9, images, np.nan)}[form])
    small = iwae.load_dataset(source, likelihood="bernoulli")
    monkeypatch.setattr(large_arrays, "LARGE_BYTES", 100)
    monkeypatch.setattr("iwae.base.tensorfile.BLOCK_BYTES", 1500)
    save_data(mapped := iwae.load_dataset(source, likelihood="bernoulli"), tmp_path / "prepared")
    for large in (mapped, load_data(tmp_path / "prepared")):
        assert large.schema == small.schema and large.test.content_hash() == small.test.content_hash()
        assert large.train[[-1, 2]].content_hash() == small.train[[-1, 2]].content_hash()


def test_data_beyond_the_disk_are_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**30))
    with pytest.raises(iwae.IwaeError, match=r"would take 2,861.0 GiB .* Set TMPDIR"):
        iwae.load_dataset(np.broadcast_to(np.uint8(0), (10**9, 32, 32, 3)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to RLIMIT_DATA")
@pytest.mark.parametrize("form", ["array", "folder"])
def test_training_under_a_cap_on_memory(form, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    images, source = pictures(50, 128), tmp_path / ("own.npy" if form == "array" else "own")
    count = 20_000
    assert count * images[0].nbytes > CAP
    if form == "array":
        np.lib.format.open_memmap(source, "w+", np.uint8, (count, *images.shape[1:])).reshape(-1, *images.shape)[:] = (
            images
        )
    else:
        source.mkdir()
        Image.fromarray(images[0]).save(source / "0.bmp")
        for number in range(1, count):
            (source / f"{number}.bmp").hardlink_to(source / "0.bmp")
    done = subprocess.run(
        [sys.executable, "-c", TRAIN, source],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    shutil.rmtree(tmp_path)
    assert done.stdout.split() == ["20000", "800"], done.stderr
