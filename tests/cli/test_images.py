"""The commands for a model of images, from a folder of labelled pictures."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import iwae
from tests.models.test_conditional import halves, is_left


def pixels(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def model(command):
    for number, (image, label) in enumerate(zip(*halves(90), strict=True)):
        Path("pictures", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(bool)).save(f"pictures/{label}/{number:02}.png")
    sizes = ("--network", "ladder", "--latent", "[[1],[1],2]", "--hidden", 8)
    command("train", "--data", "pictures", "--conditional", *sizes, "--epochs", 8, "--lr", 0.01, "--recipe", "paper")
    return iwae.load("run/best.safetensors").model


def test_pictures_of_a_chosen_class_and_the_way_back_from_codes(command, model):
    command("sample", "run", "--given", "Label=left", "-n", 12, "--out", "new")
    assert is_left(np.stack([pixels(f"new/{number:02}.png") for number in range(1, 13)]) / 255).all()
    assert "not an empty folder" in command("sample", "run", "--out", "new", fails=True)
    assert "training data" in command("sample", "run", "--out", "pictures/top/more.png", fails=True)
    assert "training data" in command("sample", "run", "--out", "pictures/new", fails=True)
    assert "Use one of 'left', 'top'" in command("sample", "run", "--given", "label=3", fails=True)

    command("encode", "run", "--data", "pictures")
    pd.read_csv("codes.csv").iloc[:, ::-1].rename(columns=str.upper).to_csv("saved.csv", sep=";", decimal=",")
    command("decode", "run", "saved.csv", "--out", "decoded.npy")
    command("reconstruct", "run", "--data", "pictures", "--out", "rebuilt.npy")
    for name in ("decoded.npy", "rebuilt.npy"):
        np.testing.assert_allclose(np.load(name), model.reconstruct("pictures"), atol=1e-5)
    pd.read_csv("codes.csv").drop(columns="h1_2").to_csv("short.csv")
    assert "no column h1_2" in command("decode", "run", "short.csv", fails=True)
    command("report", "run", "--data", "pictures", "--samples", 3)
    page = Path("report.html").read_text()
    assert "given its label" in page and "never saw" not in page


@pytest.mark.parametrize("classes", [("+", "-"), ("=", "@home"), ("NA", "none"), ("01", "1")])
def test_codes_find_their_way_back_whatever_the_classes_are_called(command, classes):
    for number, image in enumerate(halves(20)[0]):
        Path("pictures", classes[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(bool)).save(f"pictures/{classes[number % 2]}/{number:02}.png")
    command("train", "--data", "pictures", "--conditional", "--latent", 2, "--hidden", 8, "--epochs", 2, "--lr", 0.1)
    command("encode", "run", "--data", "pictures")
    command("decode", "run", "codes.csv", "--out", "decoded.npy")
    expected = iwae.load("run/best.safetensors").model.reconstruct("pictures")
    np.testing.assert_allclose(np.load("decoded.npy"), expected, atol=1e-5)


def test_a_project_that_is_named_like_its_pictures_takes_samples(command, model):
    shutil.copytree("pictures", "work/pictures/pictures")
    command("sample", "run", "--out", "work/pictures/samples.png")
    assert Path("work/pictures/samples.png").exists()
    assert "training data" in command("sample", "run", "--out", "work/pictures/pictures/samples.png", fails=True)


def test_inpainting_and_scoring_a_folder(command, model, said):
    Image.fromarray(np.repeat([0, 255], 72).astype(np.uint8).reshape(12, 12)).save("lower.png")
    inpaint = ("inpaint", "run", "--data", "pictures/left", "--mask", "lower.png", "--out", "mended")
    assert "--given label=NAME" in command(*inpaint, fails=True)
    command(*inpaint, "--given", "label=left")
    assert any(message.startswith("lower.png: resized") for message in said)
    assert (pixels("mended/03.png")[:3] == 255 * pixels("pictures/left/03.png")[:3]).all()
    assert is_left(np.stack(list(map(pixels, Path("mended").iterdir()))) / 255).mean() > 0.9

    shutil.copytree("pictures", "mixed")
    shutil.copy("pictures/left/00.png", "mixed/top/copy.png")
    Image.fromarray(np.indices((6, 6)).sum(0) % 2 == 0).save("mixed/=chequered.png")
    assert command("score", "mixed", "--model", "run", "--json")["oddest"].startswith("=chequered.png")
    table = pd.read_csv("scores.csv", index_col="id")
    assert table.loc["'=chequered.png", "rank"] == 1 and table.score["top/copy.png"] == table.score["left/00.png"]
    np.testing.assert_allclose(table.score, iwae.score_images(model, "mixed"), atol=1e-3)
    assert "--model" in command("score", "mixed", fails=True)
