import json
import math
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import iwae
from tests.helpers import same_weights, small_mlp
from tests.training.test_loop import StopAt


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_hooks_are_called_in_order_and_change_nothing(digits, said, backend):
    events = []

    class Recorder(iwae.Hook):
        every = 8

    for event in ("before_training", "after_batches", "after_epoch", "after_training"):
        setattr(Recorder, event, lambda self, run, event=event: events.append((event.split("_")[1], run.step)))
    hooks = [Recorder(), iwae.Monitor({"step": lambda run: run.step}, every=5, decay=1), iwae.Print(every=10)]
    hooks.append(iwae.Sample(lambda run: f"drew {len(run.model.sample(2))}"))
    run = iwae.fit(small_mlp(digits), digits, epochs=2, hooks=hooks, backend=backend)
    assert events == [("training", 0), ("batches", 8), ("epoch", 11), ("batches", 16), ("epoch", 22), ("training", 22)]
    assert run.averages["step"] == 12.5
    assert said.count("drew 2") == 2
    assert said[-1].startswith("Time:") and "steps" in said[-1]
    assert same_weights(run.model, iwae.fit(small_mlp(digits), digits, epochs=2, backend=backend).model)


def test_running_averages_survive_a_resume(digits, tmp_path):
    def fit(*hooks, **options):
        return iwae.fit(small_mlp(digits), digits, epochs=2, hooks=[iwae.Monitor(every=2), *hooks], **options)

    with pytest.raises(ZeroDivisionError):
        fit(StopAt(13), folder=tmp_path)
    assert fit(folder=tmp_path).averages == fit().averages


def test_run_folder(digits, tmp_path):
    def fit(epochs=4, k=1, **options):
        folder = iwae.RunFolder(tmp_path, **{"best": "score", "maximise": True} | options)
        metrics = {"score": lambda run: -abs(run.step - 22)}
        return iwae.fit(small_mlp(digits), digits, k, epochs, metrics=metrics, folder=folder)

    def content():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (tmp_path / "plots").mkdir()
    (tmp_path / "plots/mine.png").write_text("the user's")
    run = fit()
    assert [iwae.load(tmp_path / f"{name}.safetensors").epoch for name in ("best", "last")] == [2, 4]
    assert json.loads((tmp_path / "settings.json").read_text())["trainable_parameters"] == run.model.count_parameters()
    assert "epoch 4, step 44" in (tmp_path / "log.txt").read_text()
    assert Image.open(tmp_path / "plots/score.png").size == Image.open(tmp_path / "plots/loss.png").size

    before = content()
    for options, message in (
        ({"k": 2}, "k was 1"),
        ({"load": False}, "fresh=True"),
        ({"best": "scor", "fresh": True}, "mean score"),
    ):
        with pytest.raises(iwae.IwaeError, match=message):
            fit(**options)
    assert (fit(epochs=5, save=False).epoch, fit(epochs=1, save=False, load=False).epoch) == (5, 1)
    assert content() == before
    assert fit(epochs=1, k=2, fresh=True).epoch == 1
    assert (tmp_path / "plots/mine.png").read_text() == "the user's"


def test_a_run_folder_never_writes_over_other_files(digits, tmp_path):
    (tmp_path / "log.txt").write_text("mine")
    with pytest.raises(iwae.IwaeError, match="no run wrote it"):
        iwae.fit(small_mlp(digits), digits, epochs=1, folder=iwae.RunFolder(tmp_path, fresh=True))
    assert (tmp_path / "log.txt").read_text() == "mine"


@pytest.mark.parametrize("key", ["state_dict", "model_state_dict"])
def test_warm_start_from_pytorch(digits, tmp_path, key):
    source, model, path = small_mlp(digits, seed=1), small_mlp(digits), tmp_path / "weights.pt"
    torch.save({key: {f"module.{name}": tensor for name, tensor in source.state_dict().items()}, "epoch": 7}, path)
    assert iwae.warm_start(model, path) == (7, {})
    assert same_weights(model, source)


def test_warm_start_is_strict_unless_told(digits, tmp_path):
    source, model = iwae.fit(small_mlp(digits, seed=1), digits, epochs=2), small_mlp(digits, layers=2)
    iwae.save(source, path := tmp_path / "ours.safetensors")
    with pytest.raises(iwae.IwaeError, match=r"encoders\.1\.hidden\.0\.weight: not in the file"):
        iwae.warm_start(model, path)
    assert same_weights(model, small_mlp(digits, layers=2))
    epoch, skipped = iwae.warm_start(model, path, strict=False)
    assert (epoch, len(skipped), model.like.equal(source.model.like)) == (2, 12, True)
    with pytest.raises(iwae.IwaeError, match="no checkpoint"):
        iwae.warm_start(model, tmp_path / "absent.pt")


def test_warm_start_runs_no_code(digits, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": Touches()}, tmp_path / "code.pt")
    with pytest.raises(iwae.IwaeError, match="never runs"):
        iwae.warm_start(small_mlp(digits), tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()


def test_tensorboard(digits, tmp_path, monkeypatch):
    folder = iwae.RunFolder(tmp_path)
    board = iwae.TensorBoard(folder, images=lambda run: {"volume": torch.ones(2, 3, 4, 5)}, every=5)
    run = iwae.fit(small_mlp(digits), digits, epochs=2, hooks=[board], folder=folder)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("batch/nll")] == [5, 10, 15, 20]
    assert events.Scalars("epoch/validation_nll")[-1].value == pytest.approx(run.history[-1]["validation_nll"])
    assert events.Tags()["images"] == ["volume/channel_0", "volume/channel_1"]
    folder.clear()
    assert not list(tmp_path.iterdir())
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(iwae.IwaeError, match="pip install tensorboard"):
        iwae.TensorBoard(tmp_path)


def test_slices():
    raw, labels = torch.rand(1, 5, 2, 2), torch.zeros(1, 5, 2, 2)
    labels[0, 4] = 1

    def stretched(plane):
        return (plane - plane.min()) / (plane.max() - plane.min())

    middle, through = (
        formatter({"raw": raw, "labels": labels}) for formatter in (iwae.middle_slices, iwae.object_slices("labels"))
    )
    assert middle["raw/channel_0"].equal(stretched(raw[0, 2])) and middle["labels/channel_0"].eq(0).all()
    assert through["raw/channel_0"].equal(stretched(raw[0, 4])) and through["labels/channel_0"].eq(1).all()


def test_image_writer(tmp_path):
    image = torch.randint(256, (3, 4, 5), dtype=torch.uint8)
    with iwae.ImageWriter() as writer:
        writer.write(tmp_path / "a.png", image / 255)
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), image.permute(1, 2, 0))
    with pytest.raises(iwae.IwaeError, match="Cannot write"), iwae.ImageWriter() as writer:
        writer.write(tmp_path / "a.png/b.png", image)


def test_predictions(tmp_path):
    iwae.write_predictions(tmp_path / "p.h5", values := torch.rand(2, 3, 4), uncertainty=1 - values)
    with h5py.File(tmp_path / "p.h5") as file:
        assert (sorted(file), file["predictions"].compression) == (["predictions", "uncertainty"], "gzip")
        np.testing.assert_array_equal(file["predictions"], values)


def test_psnr():
    true = torch.full((3, 8, 8), 100 / 255)
    restored = true + 10.3 / 255  # quantised to 10 levels, of which luma keeps 219 / 255
    restored[:, 0] = 0
    assert iwae.psnr(restored, true, border=1) == pytest.approx(20 * math.log10(255 / (10 * 219 / 255)))
    assert iwae.psnr(true, true) == math.inf


def test_dice_and_one_hot():
    assert (
        iwae.dice([1, 1, 0, 1], [1, 0, 0, -1], ignore_index=-1) == iwae.dice([1, 1, 0, 1], [1, 0, 0, math.nan]) == 2 / 3
    )
    assert iwae.dice([0, 0], [0, 0]) == 1
    assert iwae.one_hot([[0, 1, 255]], 2, ignore_index=255).tolist() == [[[1, 0, 255], [0, 1, 255]]]
    with pytest.raises(iwae.IwaeError, match="label 255"):
        iwae.one_hot([[0, 255]], 2)
