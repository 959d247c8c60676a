import errno
import json
import lzma
import os
import pickle
import re

import pandas as pd
import pytest
import torch

import iwae
from iwae.base import tensorfile
from iwae.data.datafile import load_data
from iwae.evaluation.activity import Activity
from iwae.evaluation.estimate import Estimate
from iwae.tables.jobs import Jobs
from tests.helpers import FIXTURES, linear_gaussian, same_weights, saved_bytes, small_mlp


def test_round_trip_gives_the_same_bytes(trained, tmp_path):
    first = saved_bytes(trained, tmp_path)
    loaded = iwae.load(tmp_path / "bytes.safetensors")
    assert same_weights(loaded.model, trained.model)
    assert (loaded.epoch, loaded.history) == (25, trained.history)
    assert saved_bytes(loaded, tmp_path) == first


@pytest.mark.parametrize("seed", range(12))
def test_any_truncation_or_flipped_bit_is_noticed(trained, tmp_path, seed):
    content, path = bytearray(saved_bytes(trained, tmp_path)), tmp_path / "bad.safetensors"
    at = int(torch.randint(len(content) if seed % 4 < 2 else 4000, (), generator=torch.Generator().manual_seed(seed)))
    content[at] ^= 1
    path.write_bytes(content[:at] if seed % 2 else content)
    try:  # the last digit of a long number may change without changing the number
        assert saved_bytes(iwae.load(path), tmp_path) == saved_bytes(trained, tmp_path)
    except iwae.IwaeError as error:
        assert re.search(r"bad\.safetensors.*(corrupt|did not write)", str(error))


def test_a_newer_format_is_refused(trained, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensorfile, "FORMAT_VERSION", 99)
        iwae.save(trained, tmp_path / "new.safetensors")
    with pytest.raises(iwae.IwaeError, match=r"format version 99.*Upgrade"):
        iwae.load(tmp_path / "new.safetensors")


def test_a_full_disk_keeps_the_last_good_file(trained, digits, tmp_path, monkeypatch):
    before = saved_bytes(trained, tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(iwae.IwaeError, match="disk is full"):
        iwae.save(small_mlp(digits), tmp_path / "bytes.safetensors")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_weights_that_are_not_finite_are_never_saved(digits, tmp_path):
    model = small_mlp(digits)
    model.like.data[0, 0] = torch.nan
    with pytest.raises(iwae.IwaeError, match="NaN"):
        iwae.save(model, tmp_path / "nan.safetensors")
    assert not list(tmp_path.iterdir())


def test_own_networks_load_only_into_a_model_that_the_caller_builds(tmp_path):
    saved, path = linear_gaussian(error=0.3)[0], tmp_path / "own.safetensors"
    iwae.save(saved, path)
    with pytest.raises(iwae.IwaeError, match="never runs code"):
        iwae.load(path)
    assert same_weights(iwae.load(path, linear_gaussian()[0]).model, saved)
    with pytest.raises(iwae.IwaeError, match="does not match"):
        iwae.load(path, linear_gaussian(layers=2)[0])


def assert_last_epoch(run, expected):
    assert {key: run.history[-1][key] for key in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["run", "pruned", "conv"])
def test_checkpoints_of_format_1_open(name):
    folder = FIXTURES / "format1"
    run, expected = iwae.load(folder / f"{name}.safetensors"), json.loads((folder / "expected.json").read_text())[name]
    data = load_data(folder / "data.safetensors")
    assert iwae.log_likelihood(run.model, data.test, 10).mean == pytest.approx(expected["bound"], abs=1e-3)
    assert_last_epoch(iwae.fit(run, data, k=2, epochs=1), expected["next_epoch"])


def test_soaps_state_of_format_1_goes_on():
    folder = FIXTURES / "format1"
    run, data = iwae.load(folder / "soap.safetensors"), load_data(folder / "data.safetensors")
    iwae.fit(run, data, k=2, epochs=3, optimizer="soap", lr=0.01)
    assert_last_epoch(run, json.loads((folder / "soap.json").read_text()))


def test_results_of_format_1_open():
    folder = FIXTURES / "format1"
    expected = json.loads((folder / "expected.json").read_text())
    assert Estimate.load(folder / "estimate.safetensors").mean == pytest.approx(expected["run"]["bound"])
    assert Activity.load(folder / "activity.safetensors").active() == expected["active"]


def test_checkpoints_of_format_2_open():
    folder = FIXTURES / "format2"
    expected, ladder = (
        json.loads((folder / "expected.json").read_text()),
        iwae.load(folder / "ladder.safetensors").model,
    )
    assert iwae.log_likelihood(ladder, torch.arange(64)[None] * 4, 10).mean == pytest.approx(
        expected["ladder"], rel=1e-4
    )
    jobs = Jobs(iwae.load(folder / "table.safetensors"))
    table = jobs.read(pd.DataFrame({"size": [None], "kind": ["b"], "day": ["2024-02-01"]}))
    assert list(map(float, jobs.fill(table).best()[0].cells)) == pytest.approx(expected["filled"], abs=0.011)
    assert jobs.scores(table)["score"].shape == (1,) and len(jobs.sample(3, seed=0)[0][0]) == 3


def test_a_checkpoint_of_format_3_opens():
    expected = json.loads((FIXTURES / "format3/expected.json").read_text())
    jobs = Jobs(iwae.load(FIXTURES / "format3/table.safetensors"))
    assert [column.kind for column in jobs.columns] == expected["kinds"]
    row = pd.DataFrame({"size": [3.74], "kind": ["p"], "day": ["2024-03-19"], "gift": [None]})
    assert iwae.log_likelihood(jobs.model, row, 10).mean == pytest.approx(expected["bound"], rel=1e-4)
    table = jobs.read(pd.DataFrame({"size": [None], "kind": ["b"], "day": ["2024-02-01"], "gift": ["x"]}))
    assert list(map(float, jobs.fill(table).best()[0].cells)) == pytest.approx(expected["filled"], abs=0.011)


def test_an_estimator_that_the_last_release_pickled_ranks_as_it_did_and_forgets_its_rows():
    old = pickle.loads(lzma.decompress((FIXTURES / "format2/estimator.pkl.xz").read_bytes()))
    frame = pd.read_csv(FIXTURES / "format2/shop.csv")
    assert old.score_samples(frame.head(3)).argsort().tolist() == [0, 1, 2]  # it gave -2.04, -1.24 and -0.16
    assert old.transform(frame)["region"].notna().all() and len(old.sample(5)) == 5
    assert "rows" in old.run_.table_state and "rows" not in pickle.loads(pickle.dumps(old)).run_.table_state
