"""A table gets the same model by every way in."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import iwae
from iwae.pipeline.plan import make_plans
from iwae.tables import jobs
from iwae.training.hooks import ShowProgress
from tests.helpers import FIXTURES, same_weights

pytestmark = pytest.mark.usefixtures("brief_training")
NUMERIC = FIXTURES / "tables/all-numeric.csv"


def test_a_table_of_numbers_gets_one_model(command):
    command("impute", NUMERIC, "--save-model", "model.safetensors")
    command("train", "--data", NUMERIC, "--epochs", 2)
    estimator = iwae.TableModel().fit(frame := pd.read_csv(NUMERIC))
    filled, trained = iwae.load("model.safetensors"), iwae.load("run/best.safetensors")
    assert same_weights(estimator.run_.model, filled.model) and estimator.transform(frame).eq(
        pd.read_csv("filled.csv")
    ).all(axis=None)
    assert trained.model.schema.table == filled.model.schema.table
    assert trained.settings | {"batch_size": len(frame)} == filled.settings  # it holds out some rows
    assert trained.model.architecture == filled.model.architecture
    assert trained.table_state.keys() == filled.table_state.keys()
    plans = make_plans({"k": 1, "data": {"path": str(NUMERIC)}})
    assert plans["prepare"]["options"] == {"likelihood": "mixed"}
    assert plans["init"] == {"kind": "table", "prior": "mixture", "hidden": [128], "seed": 0}
    assert json.loads(json.dumps(plans["s8"]["settings"])) == trained.settings
    command("sample", "run")
    rows = pd.read_csv("samples.csv")
    assert set(rows["rooms"]) <= set(frame["rooms"]) and set(rows["lift"]) == {0, 1}


@pytest.mark.parametrize("named", [("--network", "mlp"), ("--recipe", "released"), ("--layers", 1)])
def test_the_papers_model_is_there_by_name_and_its_run_goes_on_unnamed(command, named):
    command("train", "--data", NUMERIC, "--epochs", 1, *named)
    assert command("train", "--data", NUMERIC, "--epochs", 2, "--json")["epoch"] == 2
    run, plain = iwae.load("run/last.safetensors"), iwae.load_dataset(NUMERIC)
    assert (run.model.architecture["kind"], run.settings["k"], run.model.schema) == ("mlp", 1, plain.schema)
    assert plain.schema.likelihood == "gaussian"
    assert make_plans({"data": {"path": str(NUMERIC)}, "network": {"kind": "mlp"}})["prepare"]["options"] == {}


def test_a_run_folder_of_the_last_release_goes_on_with_its_own_types(command):
    shutil.copytree(FIXTURES / "format2/run", "run")
    before = iwae.load("run/last.safetensors")
    source = shutil.copy(FIXTURES / "format2/shop.csv", ".")
    assert command("evaluate", "run", "--data", source, "--samples", 2, "--json")["examples"] == 4
    for epochs in (2, 3):  # the second call finds a file of the present format
        command("train", "--data", source, "--epochs", epochs, "--hidden", 4, "--latent", 1, "--prior", "normal")
        after = iwae.load("run/last.safetensors")
        assert (after.epoch, after.model.schema) == (epochs, before.model.schema)
        assert after.settings == before.settings | {"augment": None}
    assert "batch_size was 128" in command("train", "--data", source, "--batch-size", 9, fails=True)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("name", ["parcels", "parts"])
def test_columns_are_matched_by_name_in_every_method(name, output):
    frame = pd.read_csv(FIXTURES / f"tables/{name}.csv").assign(id=lambda rows: rows.index)
    model = iwae.TableModel().set_output(transform=output).fit(frame)
    for method in (model.transform, model.explain, lambda x: model.draws(x, 1)[0], lambda x: model.intervals(x)[1]):
        straight, turned = method(frame), method(frame.iloc[:, ::-1])
        pd.testing.assert_frame_equal(turned[straight.columns], straight)
    without_id = model.transform(frame.drop(columns="id").iloc[:, ::-1])
    pd.testing.assert_frame_equal(without_id[frame.columns[:-1]], model.transform(frame).drop(columns="id"))


def test_the_estimator_fills_the_named_columns_and_keeps_an_arrow_table():
    frame = pd.read_csv(NUMERIC).assign(rent=lambda rows: rows["rent"].mask(rows.index == 3))
    filled = iwae.TableModel(columns=["rooms"]).fit(table := pa.table(frame)).transform(table)
    assert filled.schema == table.schema and filled["rooms"].null_count == 0 < table["rooms"].null_count
    assert filled.drop_columns("rooms") == table.drop_columns("rooms") and filled["rent"].null_count == 1


def test_a_polars_frame_comes_back_with_its_types():
    import polars as pl

    words = [None if row % 7 == 3 else "abc"[row % 3] for row in range(60)]
    kinds = {"text": pl.String, "category": pl.Categorical, "ordered": pl.Enum(["c", "b", "a"])}
    frame = pl.DataFrame({name: pl.Series(words, dtype=kind) for name, kind in kinds.items()})
    frame = frame.with_columns(size=pl.Series([None if row == 5 else row % 13 for row in range(60)]))
    model = iwae.TableModel(epochs=3).fit(frame)
    filled, whole = model.transform(frame), frame.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    assert filled.schema == frame.schema and sum(filled.null_count().row(0)) == 0
    assert filled.filter(whole).equals(frame.filter(whole))
    assert len(model.sample(5)) == 5 and len(model.explain(frame)) == len(model.intervals(frame)[0]) == 60


def test_a_file_that_changes_during_training_does_not_reach_the_output(command, monkeypatch):
    command("impute", source := Path(shutil.copy(NUMERIC, ".")), "--out", "quiet.csv")
    train_on = jobs.train_on
    monkeypatch.setattr(jobs, "train_on", lambda *given: (source.write_text("a,b\n1,2\n"), train_on(*given))[1])
    command("impute", source)
    assert Path("filled.csv").read_bytes() == Path("quiet.csv").read_bytes()


@pytest.mark.parametrize("title", ["Training", "Finishing"])
def test_a_stopped_command_resumes_and_gives_the_same_file(command, monkeypatch, said, title):
    def stop(hook, run):
        if hook.title == title:
            raise KeyboardInterrupt

    monkeypatch.setattr("iwae.runs.recipes.best_epochs", lambda total: [1] * 8)
    command("impute", NUMERIC, "--out", "whole.csv", "--save-model", "whole.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(ShowProgress, "after_epoch", stop)
        command("impute", NUMERIC, fails=True)
    command("impute", NUMERIC, "--save-model", "resumed.safetensors")
    assert f"after {1 if title == 'Training' else 7} finished epochs" in "".join(said)
    assert Path("filled.csv").read_bytes() == Path("whole.csv").read_bytes() and not list(Path().glob(".*"))
    assert Path("resumed.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_a_rule_reruns_only_the_three_jobs():
    plain, ruled = (
        make_plans({"data": {"path": str(NUMERIC)}, "table": own}) for own in ({}, {"rules": ["rooms >= 1"]})
    )
    assert {name for name in plain if plain[name] != ruled[name]} == {"impute", "score", "sample"}
