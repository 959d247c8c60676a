"""A test figure covers only rows that the model has not seen, and a part of a split stands for all of it."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import iwae
from iwae.data.seen_rows import SeenRows
from tests.helpers import FIXTURES, small_mlp, table


@pytest.fixture(params=["mlp", "table"])
def frame(command, request, brief_training):
    frame = pd.DataFrame(table(130), columns=list("abcde"))
    frame[:100].to_csv("rows.csv", index=False)
    command("train", "--data", "rows.csv", "--epochs", 1, "--hidden", 8, "--network", request.param)
    return frame


@pytest.fixture
def evaluate(command):
    return lambda source, *options, model="run": command(
        "evaluate", model, "--data", source, "--samples", 5, "--json", *options
    )


def split_of(values):
    return iwae.load_dataset(values, validation_fraction=0, test_fraction=0).train


def test_training_rows_are_left_out_of_any_source(command, evaluate, frame, said):
    assert evaluate(shutil.copy("rows.csv", "copy.csv")) == evaluate("rows.csv") | {"data": "copy"}
    frame[:101].sample(frac=1, random_state=0)[list("edcba")].to_parquet("more.parquet")
    assert evaluate("more.parquet")["examples"] == 21 and "80 of the 101" in "".join(said)
    assert evaluate("more.parquet", "--split", "all")["examples"] == 101
    one = iwae.load_dataset("rows.csv").train.rows[:1]
    pd.concat([frame[100:], frame.iloc[one]]).to_csv("one.csv", index=False)
    assert evaluate("one.csv")["examples"] == 30
    command("prune", "run", "--data", "rows.csv", "--threshold", 0, "--samples", 2)
    assert evaluate("one.csv", model="pruned.safetensors")["examples"] == 30
    frame.iloc[one].to_csv("seen.csv", index=False)
    assert "no test split" in command("evaluate", "run", "--data", "seen.csv", fails=True)


def test_the_report_never_calls_a_training_row_unseen(command, trained, mnist):
    iwae.save(trained, "model.safetensors")
    np.save("digits.npy", mnist.train.values[2980:3030].reshape(-1, 28, 28) / 255)
    command("report", "model.safetensors", "--data", "digits.npy", "--samples", 5, "--examples", 25)
    assert "25 of 30 test examples" in Path("report.html").read_text()
    Path("rows.csv").write_text(
        "size,kind,day\n" + "".join(f"{n / 3:.2f},{'ab'[n % 2]},2024-02-{n:02}\n" for n in range(1, 20))
    )
    command("report", FIXTURES / "format2/table.safetensors", "--data", "rows.csv", "--samples", 5)
    assert "has not seen" not in (page := Path("report.html").read_text()) and "may flatter the model" in page


def test_a_run_that_goes_on_with_other_data_remembers_both(command, evaluate):
    np.save("first.npy", table(50, seed=1))
    first = iwae.load_dataset("first.npy")
    run = iwae.fit(small_mlp(first), first, epochs=1)
    iwae.save(iwae.fit(run, iwae.Data(first.test[:3]), epochs=1), "model.safetensors")
    assert evaluate("first.npy", model="model.safetensors")["examples"] == len(first.test) - 3


@pytest.mark.parametrize("seed", range(10))
def test_new_rows_are_not_taken_for_seen_ones_even_where_rows_repeat(seed):
    rng = np.random.default_rng(seed)
    levels, columns = rng.choice([2, 5, 30, 1000]), rng.integers(2, 9)
    train, new = (split_of(rng.integers(levels, size=(size, columns)) + 0.5) for size in (500, 300))
    assert not SeenRows.of(train).among(new).any()


def test_trying_every_possible_row_does_not_give_the_training_rows_away():
    possible = np.array(list(itertools.product(range(40), range(30), range(20), range(2)))) + 0.5
    train = split_of(possible[np.random.default_rng(0).choice(len(possible), 100, replace=False)])
    record = SeenRows.of(train)
    assert record.among(train).all()
    accepted = record.among(split_of(np.concatenate([possible, train.values.repeat(20, 1)])))
    assert accepted.sum() - 2000 > 10 * len(train)


def test_examples_are_spread_over_the_split_by_the_seed(mnist):
    first, again, other = (mnist.test.subset(500, seed).rows for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()
    assert np.histogram(first, 5, (0, 10_000))[0].min() > 70 and set(mnist.test.subset(50).rows) < set(first)


def test_some_examples_estimate_a_sorted_split(command, evaluate):
    values = table(1000, 3)
    np.savez("sorted.npz", train=values, test=values[np.argsort(np.abs(values[:, 0] - 5))] + 1e-3)
    command("train", "--data", "sorted.npz", "--epochs", 3, "--hidden", 8)
    whole, some = evaluate("sorted.npz"), evaluate("sorted.npz", "--examples", 200)
    assert abs(some["nll"] - whole["nll"]) < 3 * some["stderr"]


class Scarce(torch.nn.Linear):
    """A decoder that has memory for few rows at a time."""

    most, largest = 10**9, 0

    def forward(self, h):
        if len(h) > self.most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.largest = max(self.largest, len(h))
        return super().forward(h)


def test_work_that_runs_out_of_memory_goes_on_in_smaller_chunks(digits):
    model = iwae.custom(digits, iwae.mlp(digits, latent=2, hidden=[4]).encoders[0], decoder := Scarce(2, 784))

    def results():
        return (
            iwae.log_likelihood(model, digits.test, 40).per_example,
            model.encode(digits.train),
            *iwae.unit_activity(model, digits.train),
        )

    expected, decoder.most = results(), 7
    torch.testing.assert_close(results(), expected, rtol=1e-4, atol=1e-5)
    decoder.most = 1
    assert iwae.log_likelihood(model, digits.test[:2], 3).samples == 3


def test_the_checks_around_training_take_few_large_images_at_a_time():
    data = iwae.load_dataset(np.random.default_rng(0).integers(2, size=(60, 400, 400), dtype=np.uint8))
    encoder = iwae.mlp(data, latent=2, hidden=[2]).encoders[0]
    iwae.fit(iwae.custom(data, encoder, decoder := Scarce(2, 160_000)), data, epochs=1, batch_size=4)
    assert decoder.largest <= 6
