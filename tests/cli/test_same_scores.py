"""A model scores the same rows the same, whichever way they reach it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import iwae
from iwae.pipeline.plan import make_plans
from tests.helpers import ROOT, table


def frame(values, names="abcde"):
    return pd.DataFrame(values, columns=list(names))


def as_csv(change=frame, **options):
    return ".csv", lambda values, path: change(values).to_csv(path, index=False, **options)


def with_aside(values):
    return frame(values).assign(name=[f"r{row}" for row in range(len(values))], kind="x", skip=7.5, other=-1)


def as_images(values, folder):
    folder.mkdir()
    for row, pixels in enumerate(values):
        Image.fromarray(pixels).save(folder / f"{row:03}.png")


def thousands(values, path):
    """Only the last row shows that the dots mark thousands."""
    lines = ["\t".join(f"{value:,.0f}".replace(",", ".") for value in row) for row in values]
    path.write_text("\n".join(["a\tb\tc", *lines[:39], *(line + ",0" for line in lines[39:])]))


def numbers(rng):
    return table(40, seed=rng.integers(99)).round(2)


def counts(rng):
    return rng.integers(1000, 9999, (40, 3))


def colour(rng):
    return rng.integers(0, 256, (40, 6, 5, 3), np.uint8)


# By name: the values, the suffix and writer of their file, and the options that they are read with.
SOURCES = {
    "plain": (numbers, *as_csv(), {}),
    "numbers as names": (numbers, *as_csv(lambda v: frame(v, [40.5, 45.25, 51.5, 60.75, 70.1])), {"header": True}),
    "columns aside": (
        numbers,
        *as_csv(with_aside),
        {"id_column": "name", "label_column": "kind", "ignore_columns": ["skip", "other"]},
    ),
    "columns by number": (numbers, *as_csv(with_aside, header=False), {"id_column": 6, "ignore_columns": [7, 8, 9]}),
    "decimal given": (counts, ".tsv", thousands, {"decimal": ","}),
    "decimal found": (counts, ".tsv", thousands, {}),
    "key": (numbers, ".npz", lambda v, path: np.savez(path, x=-v, wanted=v), {"key": "wanted"}),
    "transposed": (
        lambda rng: rng.normal(size=(40, 10)),
        ".npy",
        lambda v, path: np.save(path, v.T),
        {"transpose": True},
    ),
    "channels last": (colour, ".npy", lambda v, path: np.save(path, v), {}),
    "binarised": (colour, ".npy", lambda v, path: np.save(path, v), {"likelihood": "bernoulli"}),
    "flat images": (
        lambda rng: colour(rng)[..., 0].reshape(40, 30),
        ".npy",
        lambda v, path: np.save(path, v),
        {"image_shape": [6, 5]},
    ),
    "folder": (colour, "", as_images, {}),
}


def scores(model, x):
    return iwae.log_likelihood(model, x, 20).per_example.numpy()


def written(name, seed):
    make, suffix, write, options = SOURCES[name]
    values, whole, first = make(np.random.default_rng(seed)), Path(f"whole{suffix}"), Path(f"first{suffix}")
    write(values, whole)
    write(values[:10], first)
    return values, whole, first, options


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", SOURCES)
def test_the_api_and_the_command_before_and_after_saving(command, name, seed):
    values, whole, first, options = written(name, seed)
    data = iwae.load_dataset(whole, **options)
    model = iwae.mlp(data, seed=seed, latent=3, hidden=[8])
    expected = np.empty(40)
    for split in data.splits().values():
        expected[split.rows] = scores(model, split)
    iwae.save(model, "model.safetensors")
    for scorer in (model, iwae.load("model.safetensors").model):
        np.testing.assert_allclose(scores(scorer, first), expected[:10], rtol=1e-5)
        np.testing.assert_allclose(scores(scorer, values.T if name == "transposed" else values), expected, rtol=1e-5)
    for source, rows in ((first, 10), (whole, 40)):
        split = ["--split", "all"]
        command("evaluate", "model.safetensors", "--data", source, "--samples", 20, "--per-example", "out.csv", *split)
        np.testing.assert_allclose(pd.read_csv("out.csv")["log_likelihood"], expected[:rows], rtol=1e-5)
    command("encode", "model.safetensors", "--data", first)
    np.testing.assert_allclose(pd.read_csv("codes.csv")["h1_2"], model.encode(first)[:, 1], rtol=1e-5)


@pytest.mark.parametrize("name", SOURCES)
def test_the_pipelines_stages(command, name):
    from iwae.pipeline.stage import Stage
    from stages import evaluate, export, init, prepare

    _, whole, _, options = written(name, 0)
    Path("dvc.yaml").write_text((ROOT / "dvc.yaml").read_text())
    params = {"data": {"path": str(whole), **options}, "latent": 3, "hidden": [8], "evaluate": {"samples": 20}}
    Path("params.yaml").write_text(json.dumps(params))
    Path("data/plan").mkdir(parents=True)
    for stage, plan in make_plans(params | {"diagnostics": {"export_all": True}}).items():
        Path(f"data/plan/{stage}.json").write_text(json.dumps(plan))
    prepare.main(Stage("prepare"))
    init.main(Stage("init"))
    trained = Path("data/checkpoints/s0.safetensors").rename("data/checkpoints/best/s8.safetensors")
    for split in ("test", "train"):
        evaluate.main(Stage("evaluate", split))
    export.main(Stage("export"))
    exported = pd.read_csv("metrics/exports/log_likelihoods.csv")["log_likelihood"]
    np.testing.assert_allclose(exported, scores(iwae.load(trained).model, whole), rtol=1e-5)


def test_whatever_trains_scores():
    values = table(40).round()
    values[3, 1] = np.nan
    model = iwae.mlp(iwae.load_dataset(plain := frame(values)), latent=3, hidden=[8])
    shuffled = plain[list("edcba")].rename(columns=str.upper)
    reloaded = iwae.load_dataset(shuffled, validation_fraction=0, test_fraction=0).train
    for x in (plain.convert_dtypes(), scipy.sparse.csr_matrix(values), shuffled, reloaded[np.argsort(reloaded.rows)]):
        np.testing.assert_allclose(scores(model, x), scores(model, values))
        torch.testing.assert_close(model.encode(x), model.encode(values))


def test_a_dataset_of_images_and_labels_trains_and_scores(digits, tmp_path):
    images = digits.test.values.reshape(-1, 1, 28, 28)
    dataset = TensorDataset(images / 255, torch.from_numpy(digits.test.labels.copy()))
    assert sorted(iwae.load_dataset(dataset, validation_fraction=0, test_fraction=0).train.labels) == sorted(
        digits.test.labels
    )
    model = iwae.fit(iwae.mlp(iwae.Data(dataset), latent=3), iwae.Data(dataset), epochs=1).model
    for x in (dataset, DataLoader(dataset, 7)):
        np.testing.assert_allclose(scores(model, x), scores(model, digits.test), rtol=1e-6)
    Image.fromarray(images[0, 0].numpy()).save(tmp_path / "one.png")
    np.testing.assert_allclose(scores(model, tmp_path / "one.png"), scores(model, digits.test[:1]))


@pytest.mark.parametrize("build", [iwae.mlp, iwae.resnet])
def test_a_warm_start_matches_columns_by_name(tmp_path, build):
    rows = frame(table())
    data, turned = iwae.load_dataset(rows), iwae.load_dataset(rows[list("caebd")])
    run = iwae.fit(build(data, latent=3, hidden=[8]), data, epochs=3)
    iwae.save(run, path := tmp_path / "run")
    iwae.warm_start(model := build(turned, latent=3, hidden=[8]), path)
    np.testing.assert_allclose(scores(model, turned.test), scores(run.model, data.test), rtol=1e-5)
    with pytest.raises(iwae.IwaeError, match="lacks column 'z'"):
        iwae.warm_start(build(iwae.load_dataset(frame(table(), "abcdz")), latent=3, hidden=[8]), path)


def test_the_likelihood_is_neither_ignored_nor_swapped(tmp_path):
    from tests.models.own_parts import Pair, chain

    whole_numbers = iwae.load_dataset(values := np.random.default_rng(0).poisson(4, (40, 5)))
    as_real = iwae.Data(whole_numbers.train, test=whole_numbers.test, likelihood="gaussian")
    models = [iwae.mlp(data) for data in (as_real, iwae.load_dataset(values, likelihood="gaussian"))]
    np.testing.assert_array_equal(scores(models[0], as_real.test), scores(models[1], whole_numbers.test))
    iwae.save(chain(Pair)(whole_numbers, 2), path := tmp_path / "counts")
    for take in (iwae.load, lambda path, model: iwae.warm_start(model, path)):
        with pytest.raises(iwae.IwaeError, match="its likelihood is negative_binomial, not gaussian"):
            take(path, chain(Pair)(as_real, 2))


@pytest.mark.parametrize("row", [0, 5, 39])
@pytest.mark.parametrize("header", [True, False])
def test_a_row_with_nothing_but_an_id_is_exported(command, row, header):
    rows = frame(table(40)).mask(np.arange(40)[:, None].repeat(5, 1) == row)
    rows.insert(0, "id", [f"r{number}" for number in range(40)])
    rows.to_csv("rows.csv", index=False, header=header)
    rows[row:][:2].to_csv("few.csv", index=False, header=header)
    command("train", "--data", "rows.csv", "--id-column", "id" if header else 1, "--epochs", 1, "--latent", 2)
    for source, ids in (("rows.csv", rows["id"]), ("few.csv", rows["id"][row:][:2])):
        command("encode", "run", "--data", source)
        assert pd.read_csv("codes.csv")["id"].tolist() == ids.tolist()


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("wild", [-999, 1e30])
def test_a_wild_cell_is_named_and_costs_no_other_row_its_score(said, wild, backend):
    data = iwae.load_dataset(rows := frame(table()))
    model, spoilt = iwae.mlp(data, latent=3), rows.copy()
    spoilt.loc[row := int(data.validation.rows[0]), "a"] = wild
    before, after = (iwae.log_likelihood(model, x, 30, backend=backend) for x in (rows, spoilt))
    assert (after.per_example != before.per_example).nonzero().tolist() == [[row]]
    assert -np.inf < after.per_example[row] < -1e4
    assert any(f"Example {row + 1}, column 'a', holds {wild:g}" in message for message in said)
    said.clear()
    assert iwae.fit(model, iwae.load_dataset(spoilt), epochs=1, backend=backend).history[-1]["validation_nll"] < 100
    assert any(f"index {row}, column 1 ('a'), holds {wild:g}" in message for message in said)
