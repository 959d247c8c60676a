"""Splits, likelihoods, warnings and options, whatever the format."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.datafile import load_data, save_data
from iwae.data.readers.load import load_dataset
from iwae.data.readers.matching import read_like

RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(50, 3))
PIXELS = RNG.integers(0, 256, (50, 6, 5), np.uint8)
FRAME = pd.DataFrame(REAL, columns=["a", "b", "c"])


@pytest.fixture
def messages(caplog):
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)


def test_seeded_splits():
    data = load_dataset(REAL, test_fraction=0.2)
    assert [len(split) for split in data.splits().values()] == [35, 5, 10]
    assert np.array_equal(load_dataset(REAL, test_fraction=0.2).train.rows, data.train.rows)
    assert set(load_dataset(REAL, test_fraction=0.2, split_seed=1).test.rows) != set(data.test.rows)
    without = load_dataset(REAL, test_fraction=0.2, validation_fraction=0)
    assert without.validation is None
    assert np.array_equal(without.test.rows, data.test.rows)
    assert load_dataset(REAL, test_fraction=0).test is None


def test_given_splits_are_numbered_on_and_training_is_shuffled(tmp_path):
    FRAME[:30].to_csv(tmp_path / "train.csv")
    FRAME[30:40].to_csv(tmp_path / "val.tsv", sep="\t", index=False)
    FRAME[40:][["c", "a", "b"]].to_csv(tmp_path / "test.csv", index=False)
    marked = FRAME.assign(part=["train"] * 30 + ["Valid"] * 10 + ["test"] * 10)
    for data in (
        load_dataset(REAL[:30], validation=REAL[30:40], test=REAL[40:]),
        load_dataset(tmp_path),
        load_dataset(marked, split_column="part"),
    ):
        assert data.train.rows.tolist() != sorted(data.train.rows) == list(range(30))
        assert (data.validation.rows.tolist(), data.test.rows.tolist()) == (list(range(30, 40)), list(range(40, 50)))
        for split in data.splits().values():
            np.testing.assert_array_equal(split.values, np.float32(REAL)[split.rows])


def with_gap(values):
    values = values.astype(float)
    values[0, 0] = np.nan
    return values


@pytest.mark.parametrize(
    ("values", "chosen", "likelihood", "binarisation", "dtype", "high"),
    [
        (REAL > 0, None, "bernoulli", "fixed", torch.uint8, 1),
        (with_gap(REAL > 0), None, "bernoulli", "fixed", torch.float32, 1),
        (PIXELS, None, "discretised", "none", torch.uint8, 255),
        (PIXELS, "bernoulli", "bernoulli", "dynamic", torch.uint8, 255),
        (with_gap(PIXELS), "bernoulli", "bernoulli", "dynamic", torch.float32, 1),
        (PIXELS / 255, None, "bernoulli", "dynamic", torch.float32, 1),
        (PIXELS.reshape(50, -1).astype(int), None, "negative_binomial", "none", torch.float32, 255),
        (PIXELS.reshape(50, -1) / 255, None, "gaussian", "none", torch.float32, 1),
    ],
)
def test_likelihood_and_storage(messages, values, chosen, likelihood, binarisation, dtype, high):
    train = load_dataset(values, likelihood=chosen).train
    assert (train.schema.likelihood, train.schema.binarisation) == (likelihood, binarisation)
    assert (train.values.dtype, train.values.nan_to_num().max()) == (dtype, high)
    assert f"Likelihood {likelihood}, because" in messages.text


@pytest.mark.parametrize(("likelihood", "value"), [("bernoulli", 2), ("discretised", 256), ("negative_binomial", 0.5)])
def test_values_outside_the_support_are_placed_as_in_the_file(tmp_path, likelihood, value):
    (tmp_path / "t.csv").write_text(f"Title\n\nid,a,b\nx,0,1\n\ny,1,{value}\nz,1,1\n")
    with pytest.raises(IwaeError, match=rf"row 6, column 3 \('b'\), holds {value}, but the {likelihood}"):
        load_dataset(tmp_path / "t.csv", id_column="id", likelihood=likelihood)


@pytest.mark.parametrize(
    ("source", "options", "warning"),
    [
        (REAL, {"test": REAL[[7]]}, "The test array, example 1, equals The train array, example 8"),
        (FRAME.assign(time=1.7e9 + REAL[:, 0]), {}, "float32 loses variation of column 4 ('time')"),
        (FRAME.assign(n=range(50)), {}, "only counts the rows"),
        (pd.DataFrame(np.vstack([REAL + 5, (REAL + 5).sum(0)])), {}, "1 row of totals, first index 50"),
        (FRAME.assign(d=np.nan), {}, "column 4 ('d') has no values"),
        (np.tile(np.arange(20), (9, 28)) + np.arange(9)[:, None], {"image_shape": [20, 28]}, "look scrambled"),
    ],
)
def test_warnings(messages, source, options, warning):
    load_dataset(FRAME)
    assert "WARNING" not in messages.text
    load_dataset(source, **options)
    assert warning in messages.text


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mnits", {}, "one of mnist, omniglot.*Did you mean mnist"),
        ("absent.csv", {}, "no file or folder 'absent.csv'"),
        ("mnist", {"test_fraction": 0.2}, "test_fraction cannot apply to mnist"),
        ("mnist", {"test": REAL}, "own splits"),
        (REAL, {"decimal": ","}, "decimal does not apply to an array"),
        (REAL, {"test_fraction": 0.5, "validation_fraction": 0.5}, "no training rows"),
        (REAL, {"image_shape": [32, 32, 3]}, r"\[channels, height, width\]"),
        (REAL, {"image_shape": [2, 2]}, "have 4 values"),
        (REAL, {"test": REAL[:, :2]}, "2 features, unlike the 3"),
        (REAL[:2], {}, "left for training"),
        (PIXELS, {"test": PIXELS / 255}, "Use one scale"),
        (FRAME.assign(d="x"), {"likelihood": "gaussian"}, r"index 0, column 4 \('d'\), holds 'x'"),
        (FRAME.assign(d="later"), {"split_column": "d"}, "index 0, has 'later' in split_column"),
        ({}, {}, "Cannot load a dict"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(IwaeError, match=message):
        load_dataset(source, **options)


def test_ids_and_labels_survive_the_data_file(tmp_path):
    frame = FRAME.assign(id=[f"{row:03}" for row in range(50)], kind=np.arange(50) % 2).set_index("id")
    save_data(load_dataset(frame, id_column="id", label_column="kind"), tmp_path / "data")
    test = load_data(tmp_path / "data").test
    assert test.ids.tolist() == [f"{row:03}" for row in test.rows]
    assert np.array_equal(test.labels, test.rows % 2)


def test_examples_are_matched_to_the_models_columns(tmp_path):
    schema = load_dataset(FRAME).schema
    FRAME[["c", "a", "b"]].round().abs().assign(note="text").to_csv(tmp_path / "new.csv")
    split = read_like(tmp_path / "new.csv", schema)
    np.testing.assert_array_equal(split.values, np.abs(REAL.round()))
    assert (split.rows.tolist(), split.schema.likelihood) == (list(range(50)), "gaussian")
    with pytest.raises(IwaeError, match="lacks column 'b'"):
        read_like(FRAME[["a", "c"]], schema)


def test_examples_are_binarised_as_the_model_was():
    dynamic, fixed = load_dataset(PIXELS, likelihood="bernoulli").schema, load_dataset(PIXELS > 99).schema
    assert read_like(PIXELS.reshape(50, -1).astype(int), dynamic).full_scale == 255
    assert np.array_equal(read_like(PIXELS > 99, dynamic).observed(), PIXELS.reshape(50, -1) > 99)
    with pytest.raises(IwaeError, match="only 0 and 1"):
        read_like(PIXELS, fixed)


def test_options_and_built_in_sets_import_no_heavy_readers():
    script = """
import sys
import iwae.data.readers.options
assert "torch" not in sys.modules
from iwae.data.readers.load import load_dataset
data = load_dataset("mnist", likelihood="discretised")
assert data.test.observed().max() == 255
assert not {"pandas", "scipy", "PIL", "h5py"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).resolve().parents[2] / "src")
