import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import iwae
from iwae.cli import analysis
from iwae.evaluation.activity import Activity
from iwae.evaluation.study import Study
from iwae.models.run import Position, Run
from iwae.report import codes, column_plots, exports
from iwae.report.page import draw_figures, render_page
from iwae.report.published import published_result
from iwae.runs.curves import curves
from iwae.sheets.columns import Column
from iwae.training.diagnosis import why_overfitted, why_unfinished
from tests.helpers import ROOT, resolve_settings, small_mlp, table

MARKUP = "<b>$x^$ & y</b>"
FULL_TEST = {"samples": 5000, "examples": 10_000, "data": "mnist"}


def page_of(run, data):
    findings = analysis.findings(Study(run, data.splits(), 30, 100, 0))
    figures = draw_figures(findings)
    return render_page(findings, figures), figures


def test_the_page_is_self_contained(trained, digits):
    page, figures = page_of(trained, digits)
    assert {"samples", "reconstructions", "encoder_weights", "decoder_weights", "activity_layer2"} <= set(figures)
    assert [link[:15] for link in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/png;"] * len(figures)
    assert "<script" not in page and "url(" not in page
    assert f"{-iwae.log_likelihood(trained.model, digits.test, 30).mean:.2f}" in page
    assert "Not comparable with the paper" in page


def test_the_title_gives_the_k_of_each_part_of_training(digits):
    run = iwae.fit(small_mlp(digits), digits, k=4, schedule=[(2, 1e-3, 1), (1, 1e-4)])
    assert "IWAE (k = 1 for 2 epochs, then k = 4)" in page_of(run, digits)[0]


def test_a_table_gets_no_image_grid_and_its_text_stays_text():
    data = iwae.load_dataset(pd.DataFrame(table(), columns=[MARKUP, *"bcde"]))
    run = iwae.fit(small_mlp(data), data, epochs=1)
    run.model.schema = replace(data.schema, name=MARKUP)
    page, _ = page_of(run, data)
    assert MARKUP not in page and "&lt;b&gt;$x^$ &amp; y&lt;/b&gt;" in page
    assert "Each column&#39;s distribution" in page and "100 draws" not in page


@pytest.mark.parametrize(
    ("stage_epochs", "shaded", "names"),
    [([10, 0, 0, 0, 0, 0, 0, 20], 2, ["s1", "s8"]), ([6, *[4] * 6], 7, []), ([0, 5], 0, []), ([], 0, [])],
)
def test_a_curve_shows_every_epoch_and_only_stages_that_account_for_them(stage_epochs, shaded, names):
    history = [{"epoch": epoch, "train_nll": 100 / epoch} for epoch in range(1, 31)]
    axes = curves(history, {"train_nll": "training"}, "NLL", stage_epochs)
    first, last = axes.get_xlim()
    assert first < 1 and last > 30
    assert (len(axes.patches), [text.get_text() for text in axes.texts]) == (shaded, names)


def full_run(mnist, layers=1, **settings):
    settings = resolve_settings("released", **settings).model_dump()
    history = [{"lr": lr, "k": settings["k"]} for epochs, lr in iwae.paper_schedule() for _ in range(epochs)]
    return Run(iwae.mlp(mnist, layers), Position(3280, 9_774_400), history, settings)


def test_the_papers_figure_stands_only_beside_the_papers_experiment(mnist):
    assert published_result(full_run(mnist, 2, k=5), FULL_TEST) == ((83.89, "21+5"), [])
    assert published_result(full_run(mnist, k=50, objective="vae"), FULL_TEST)[0].nll == 86.35
    assert published_result(iwae.load(ROOT / "models/l1_iwae_k50.safetensors"), FULL_TEST) == ((84.78, "25"), [])
    run = full_run(mnist)
    others = {
        "500 samples": (run, FULL_TEST | {"samples": 500}),
        "40 examples": (run, FULL_TEST | {"examples": 40}),
        "22 epochs": (replace(run, position=Position(22, 1)), FULL_TEST),
        "learning rates": (replace(run, history=run.history[::-1]), FULL_TEST),
        "networks": (replace(run, model=small_mlp(mnist)), FULL_TEST),
        "objective and k": (full_run(mnist, k=5, objective="dreg"), FULL_TEST),
        "resample": (full_run(mnist, k=50, resample=5), FULL_TEST),
    }
    for reason, arguments in others.items():
        result, reasons = published_result(*arguments)
        assert result is None and reason in " ".join(reasons)


def test_exports_are_in_the_inputs_order_with_ids_as_text(tmp_path):
    frame = pd.DataFrame(table(40), columns=list("abcde")).assign(id=["=1+1", "007", "@x", "-3", *map(str, range(36))])
    data = iwae.load_dataset(frame, id_column="id")
    model, splits = small_mlp(data), data.splits()
    exports.write_codes(tmp_path / "codes.csv", splits, model)
    estimates = [iwae.log_likelihood(model, split, 5) for split in splits.values()]
    exports.write_log_likelihoods(tmp_path / "scores.csv", splits, estimates)
    codes, scores = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("codes.csv", "scores.csv")
    )
    assert [row["id"] for row in codes[:5]] == [row["id"] for row in scores[:5]] == ["'=1+1", "007", "'@x", "-3", "0"]
    np.testing.assert_allclose([float(row["h1_1"]) for row in codes], model.encode(frame)[:, 0], atol=1e-6)
    np.testing.assert_allclose(
        [float(row["log_likelihood"]) for row in scores], iwae.log_likelihood(model, frame, 5).per_example, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("shape", "likelihood"), [((3, 6, 5), "discretised"), ((6, 7), "gaussian"), ((7,), "negative_binomial")]
)
def test_every_likelihood_trains_and_is_drawn(shape, likelihood):
    data = iwae.load_dataset(
        np.random.default_rng(0).integers(0, 256, (60, *shape), dtype=np.uint8), likelihood=likelihood
    )
    run = iwae.fit(iwae.conv(data, latent=3) if shape[0] == 3 else small_mlp(data), data, epochs=8, recipe="paper")
    assert run.history[-1]["train_nll"] < run.history[0]["train_nll"]
    assert {"samples", "reconstructions", "encoder_weights"} <= set(page_of(run, data)[1])


def test_the_page_opens_with_the_exact_baseline_and_pictures_the_codes(trained, digits):
    page, figures = page_of(trained, digits)
    assert {"code_map", "traversals", "interpolations", "best", "worst"} <= set(figures)
    logits = trained.model.likelihood.start(digits.train).float()
    x = digits.test[:100].observed(0)
    exact = torch.nn.functional.binary_cross_entropy_with_logits(logits.expand_as(x), x, reduction="sum") / len(x)
    assert f"against <b>{exact:.2f}</b> for a model of independent pixels" in page


@pytest.mark.parametrize(("top", "columns", "caption"), [([1.0, 0, 1], 2, "two active"), ([0.0, 0, 0], 49, "t-SNE")])
def test_a_ladder_is_mapped_by_its_top_vector_unless_that_is_unused(digits, monkeypatch, top, columns, caption):
    run = iwae.fit(iwae.ladder(digits, latent=[2, 3], hidden=[4]), digits, epochs=1, recipe="paper")
    variances, mapped = [torch.tensor([1.0, 0]), torch.tensor(top)], []
    findings = analysis.findings(Study(run, digits.splits(), 5, 20, 0))
    findings.activity = Activity(variances, findings.activity.means)
    monkeypatch.setattr(codes, "code_map", lambda values, *_: mapped.append(values))
    codes.code_pictures(run.model, digits.test[:20], findings.activity, 0)
    page = render_page(findings, {"code_map": b"picture"})
    assert mapped[0].shape == (20, columns) and caption in page and "or a whole channel" in page


def test_the_many_groups_of_a_deep_ladder_are_shown_as_one(command, digits):
    model = iwae.ladder(digits, latent=[[], [1, 1, 2], [2], 3], hidden=4)
    iwae.save(iwae.fit(model, digits, epochs=1), "deep.safetensors")
    np.save("few.npy", digits.test.values.numpy().reshape(-1, 28, 28))
    command("report", "deep.safetensors", "--data", "few.npy", "--samples", 2)
    page = Path("report.html").read_text()
    assert "of the code's 6+3 channels" in page and re.search(r"Layers 1 to 4: \d of 6 .*Layer 5: \d of 3", page, re.S)


def test_paths_between_codes_end_in_the_reconstructions(trained, digits):
    model, test = trained.model, digits.test[:20]
    paths = codes.interpolations(model, model.codes(test)).unflatten(0, (10, codes.STEPS))
    torch.testing.assert_close(paths[:, [0, -1]].flatten(0, 1), model.reconstruct(test))


def test_a_sweep_of_a_unit_that_the_decoder_ignores_changes_nothing(digits):
    model = small_mlp(digits)
    next(model.decoders[0].parameters()).data[:, 1] = 0
    heeded, ignored = codes.traversals(model, model.codes(digits.test), [(0, 0), (0, 1)]).split(codes.STEPS)
    assert ignored.std(0).max() < 1e-6 < heeded.std(0).max()


@pytest.mark.parametrize(
    ("seen", "validation", "overfitted"),
    [
        ([100, 90, 80], [101, 95, 99], True),
        ([100, 90, 94], [101, 95, 99], False),
        ([100, 90, 80], [101, 95, 96], False),
    ],
)
def test_overfitting_is_a_rise_on_held_out_examples_alone(trained, seen, validation, overfitted):
    history = [{"epoch": n + 1, "seen_nll": seen[n], "validation_nll": validation[n]} for n in range(3)]
    assert ("about 2 epochs" in (why_overfitted(replace(trained, history=history)) or "")) == overfitted


@pytest.mark.parametrize(("step", "last", "unfinished"), [(500, 95, True), (500, 99.5, False), (5000, 95, False)])
def test_a_short_run_that_still_improves_is_called_unfinished(trained, step, last, unfinished):
    history = [{"validation_nll": bound} for bound in (200, 100, last)]
    run = replace(trained, history=history, position=replace(trained.position, step=step))
    assert ("fell by 5.00" in (why_unfinished(run) or "")) == unfinished


@pytest.mark.parametrize(
    "labels", [None, ["_a", "", MARKUP] * 10, [0.0, np.nan, 1.0] * 10, np.linspace(0, 1, 30), range(30)]
)
@pytest.mark.parametrize("units", [1, 2])
def test_the_map_shows_every_labelled_example(labels, units):
    figure = codes.code_map(table(30)[:, :units], None if labels is None else np.array(labels), 0)
    assert sum(len(dots.get_offsets()) for dots in figure.axes[0].collections) == 30


def test_a_correlation_with_two_classes_has_the_sign_of_the_second():
    columns = [Column("size", "real", 1), Column("lift", "binary", 2, levels=("0", "1"))]
    rows = torch.tensor([[float(size), float(size > 7)] for size in range(10)])  # most have no lift
    axes = column_plots.correlations(columns, rows, rows).axes[0]
    assert axes.images[0].get_array()[0, 1] > 0.6 and axes.get_yticklabels()[1].get_text() == "lift = 1"
