"""Training replaces and removes its checkpoints while other programs read them."""

import subprocess
import sys

import pytest
import torch

import iwae
from iwae.base.tensorfile import read_tensors, write_tensors

REPLACE_FOR_EVER = """
import os
while True:
    for version in "12":
        os.link(version, "next")
        os.replace("next", "last")
"""


@pytest.mark.parametrize("kind", ["checkpoint", "data"])
def test_a_file_that_is_being_replaced_reads_as_one_whole_version(tmp_path, kind):
    for name, version in {"1": 1, "2": 2, "last": 0}.items():
        write_tensors(tmp_path / name, kind, {"version": version}, {"x": torch.full((10 + version,), version)})
    changes, previous = 0, 0
    with subprocess.Popen([sys.executable, "-c", REPLACE_FOR_EVER], cwd=tmp_path) as writer:
        try:
            while changes < 30:
                assert writer.poll() is None
                header, tensors = read_tensors(tmp_path / "last", kind)
                version = header["version"]
                assert tensors["x"].tolist() == [version] * (10 + version)
                changes, previous = changes + (version != previous), version
        finally:
            writer.kill()


def test_a_file_that_is_gone_is_not_called_corrupt(tmp_path):
    for path in (tmp_path / "gone.safetensors", tmp_path):
        with pytest.raises(iwae.IwaeError, match="There is no checkpoint file"):
            iwae.load(path)
