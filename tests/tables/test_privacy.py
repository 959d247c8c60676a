"""Nothing that is meant to be passed on holds a training row or an identifier."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import iwae
from tests.helpers import FIXTURES

pytestmark = pytest.mark.usefixtures("brief_training")
PATIENTS, VISITS = (FIXTURES / f"tables/{name}.csv" for name in ("patients", "patient-visits"))


def identifiers_in(content, frame):
    return [cell for cell in set(frame[["patient_id", "name", "email"]].stack()) if cell.encode() in content]


def share_stored(content, values):
    """Of these numbers, as float32 or float64."""
    return np.mean([any(kind(value).tobytes() in content for kind in (np.float32, np.float64)) for value in values])


def assert_holds_no_rows(content, frame):
    assert identifiers_in(content, frame) == []
    if "bill" in frame:
        assert share_stored(content, frame["bill"]) < 0.15  # some quantiles summarise the column


@pytest.mark.parametrize("source", [PATIENTS, VISITS])
def test_a_saved_model(command, source):
    command("impute", source, "--save-model", "model.safetensors")
    assert_holds_no_rows(Path("model.safetensors").read_bytes(), frame := pd.read_csv(source))
    state = safetensors.numpy.load_file("model.safetensors")
    assert [
        name for name, value in state.items() if name.startswith("table/") and value.shape[:1] == (len(frame),)
    ] == []


def test_a_run_folder(command):
    command("train", "--data", VISITS, "--epochs", 1)
    for path in Path("run").rglob("*.*"):
        assert_holds_no_rows(path.read_bytes(), pd.read_csv(VISITS))


@pytest.mark.parametrize("dtype", ["str", "category", "object"])
def test_a_pickled_estimator(dtype):
    frame = pd.read_csv(PATIENTS).astype(dict.fromkeys(["patient_id", "name", "email", "diagnosis"], dtype))
    gappy = frame.assign(glucose=frame["glucose"].mask(frame.index % 9 == 0))
    model = iwae.TableModel().fit(frame)
    results = model.transform(gappy), model.explain(frame), model.sample(5)
    assert_holds_no_rows(content := pickle.dumps(model), frame.astype(object))
    again = pickle.loads(content)
    for first, second in zip(results, (again.transform(gappy), again.explain(frame), again.sample(5)), strict=True):
        pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize("visits", [1, 4])
def test_samples_hold_no_identifier_and_a_birth_date_only_by_chance(command, visits):
    frame = pd.concat([pd.read_csv(VISITS)] * visits).rename(columns={"birth_date": "since" if visits > 1 else "dob"})
    frame.to_csv("visits.csv", index=False)
    command("sample", "visits.csv", "--count", 500, "--save-model", "model.safetensors")
    assert identifiers_in(Path("samples.csv").read_bytes(), frame) == []
    dates = pd.read_csv("samples.csv").iloc[:, 3]
    assert dates.isin(frame.iloc[:, 3]).sum() <= 5 and dates.nunique() > 400  # by chance, 1 of 500 would match
    (column,) = [own for own in iwae.load("model.safetensors").model.schema.table if own.kind == "time"]
    assert column.bin_width > 5 * 365 * 86400


@pytest.mark.parametrize("options", [(), ("--id-column", "patient_id")])
def test_a_report(command, options):
    frame = pd.read_csv(PATIENTS)
    frame.loc[11, "bill"] = 987654.32
    frame.to_csv("patients.csv", index=False)
    command("impute", "patients.csv", "--save-model", "model.safetensors", *options)
    command("report", "model.safetensors", "--data", "patients.csv", "--samples", 5)
    page = re.sub(r"base64,[^\"]+", "", Path("report.html").read_text())
    assert identifiers_in(page.encode(), frame) == [] and not any(str(bill) in page for bill in frame["bill"])
    assert re.search(r"<tr><td>12</td><td>[\d.]+</td><td>bill", page)


def test_a_rare_word_is_not_stored_but_can_be_filled_from_the_table():
    frame = pd.DataFrame({"code": np.arange(80) // 4 * 10, "word": [f"seldom{chr(97 + n // 4)}" for n in range(80)]})
    frame.loc[:47, "word"] = "usual"
    model = iwae.TableModel().fit(frame)
    content = pickle.dumps(model)
    assert [word for word in set(frame["word"]) if word.encode() in content] == ["usual"]
    assert set(model.sample(200)["word"]) == {"usual"}
    drawn = pd.concat(model.draws(frame.assign(word=frame["word"].mask(frame.index == 70)), 30))["word"]
    assert set(drawn[70]) - {"usual"} == {frame["word"][70]}


def test_a_persons_gap_is_filled_from_their_other_rows(command):
    command("impute", FIXTURES / "tables/rule-per-person.csv")
    assert (pd.read_csv("filled.csv").groupby("person")[["birth_year", "height_cm"]].nunique() == 1).all(axis=None)


def test_saving_a_model_of_format_2_again_drops_its_rows(command, said):
    old = FIXTURES / "format2/table.safetensors"
    Path("rows.csv").write_text("size,kind,day\n,b,2024-02-01\n")
    command("impute", "rows.csv", "--model", old, "--save-model", "new.safetensors")
    assert "holds rows" in "".join(said) and "rows" in iwae.load(old).table_state
    iwae.save(iwae.load(old), "saved.safetensors")
    for name in ("new", "saved"):
        assert not {"rows", "filled"} & iwae.load(f"{name}.safetensors").table_state.keys()
        assert command("impute", "rows.csv", "--model", f"{name}.safetensors", "--json")["filled_cells"] == 1
