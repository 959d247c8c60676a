"""Each example, briefly, on generated data."""

import json
import math
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def run_example(name, folder, *arguments):
    command = [sys.executable, ROOT / "examples" / name / "train.py", *map(str, arguments), "--out", folder / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def test_text(tmp_path):
    words = np.random.default_rng(0).choice(["alpha ", "beta ", "gamma "], 12_000)
    (tmp_path / "text.txt").write_text("".join(words))
    scores, log = run_example(
        "text", tmp_path, tmp_path / "text.txt", "--epochs=1", "--samples=5", "--prompt=gam", "--temperature=0.1"
    )
    assert all(math.log2(3) / 6 < bits < 1 for bits in scores["bits_per_character"].values())
    assert "---\ngamma " in log


def test_super_resolution(tmp_path):
    (tmp_path / "blocks").mkdir()
    for number, blocks in enumerate(np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), dtype=np.uint8)):
        Image.fromarray(blocks).resize((96, 96), Image.Resampling.NEAREST).save(tmp_path / f"blocks/{number}.png")
    scores, _ = run_example("super_resolution", tmp_path, *[tmp_path / "blocks"] * 2, "--epochs=2", "--patches=160")
    for scale in (2, 4):
        assert scores[f"x{scale}"]["latent"]["blocks"]["psnr"] > scores[f"x{scale}"]["bicubic"]["blocks"]["psnr"]
        widths = [
            Image.open(tmp_path / f"out/x{scale}_latent/blocks/0_{kind}.png").width
            for kind in ("low", "restored", "true")
        ]
        assert widths == [96 // scale, 96, 96]
        assert (tmp_path / f"out/x{scale}_latent/plots/psnr_blocks_x{scale}.png").exists()


def test_volume(tmp_path):
    z, y, x = np.indices((24, 64, 64))
    with h5py.File(tmp_path / "cells.h5", "w") as file:
        file["label"] = (x + y) // 8
        file["raw"] = 2.0 * ((x + y + 1) % 8 < 2) + np.random.default_rng(0).normal(size=z.shape)
    scores, _ = run_example("volume", tmp_path, tmp_path / "cells.h5", "--epochs=1", "--patches=80", "--ignore", 0, 15)
    assert scores["latent"]["dice"] > scores["threshold"]["dice"]
    with h5py.File(tmp_path / "out/latent/test.h5") as file:
        assert file["predictions"].shape == file["uncertainty"].shape == (1, 24, 16, 64)
        assert np.isnan(file["walls"]).any()
    assert list((tmp_path / "out/latent/tensorboard").iterdir())


def test_a_new_idea_is_compared_in_pairs_in_under_60_lines():
    script = ROOT / "examples/new_idea/compare.py"
    lines = subprocess.run(
        [sys.executable, script, "1"], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert len(script.read_text().splitlines()) < 60 and len(lines) == 3
    for line in lines[1:]:
        change, low, high = map(float, re.findall(r"[+-]\d+\.\d+", line))
        assert low < change < high < low + 3
