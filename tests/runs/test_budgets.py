"""Budgets and the cost of validation, on a clock that only pretends."""

import itertools

import numpy as np
import pytest

import iwae
from iwae.runs import budget
from iwae.training.validation import Validation
from tests.helpers import small_mlp, table


class Clock(iwae.Hook):
    """Each step takes `pace(step)` seconds, and nothing else takes any."""

    every = 1

    def __init__(self, monkeypatch, pace, stop_at=None):
        self.now, self.pace, self.stop_at = 0.0, pace, stop_at
        monkeypatch.setattr(budget, "time", self)

    def monotonic(self):
        return self.now

    def after_batches(self, run):
        self.now += self.pace(run.step)
        if run.step == self.stop_at:
            raise KeyboardInterrupt


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """The data of each timing. An epoch is one step, and is timed at a second."""
    calls = []
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(budget, "seconds_an_epoch", lambda model, data, *_: calls.append(data) or 1.0)
    return calls


def fit(hook, validation=0, **options):
    data = iwae.load_dataset(table(20), test_fraction=0, **{"validation": table(validation)} if validation else {})
    return iwae.fit(small_mlp(data), data, budget="200s", hooks=[hook], **options)


@pytest.mark.parametrize("pace", [lambda step: 2.0, lambda step: 0.5, lambda step: 1 + 2 * (step > 60)])
def test_training_ends_near_its_budget_whatever_the_real_pace(timed, monkeypatch, pace):
    run = fit(clock := Clock(monkeypatch, pace))
    assert clock.now == pytest.approx(200, rel=0.1)
    assert run.history[-1]["lr"] == iwae.paper_schedule()[-1].lr
    fit(Clock(monkeypatch, pace))
    assert len(timed) == 2  # a pace that proved wrong is measured again


def test_a_pace_that_holds_is_kept_but_not_for_other_validation_data(timed, monkeypatch):
    epochs = [fit(Clock(monkeypatch, lambda step: 1.0), validation).epoch for validation in (10, 10, 500)]
    assert epochs == [200] * 3 and [len(data.validation) for data in timed] == [10, 500]


def test_a_resumed_run_has_only_what_is_left_of_its_budget(timed, monkeypatch, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(first := Clock(monkeypatch, lambda step: 2.0, stop_at=60), folder=tmp_path / "run")
    run = fit(second := Clock(monkeypatch, lambda step: 2.0), folder=tmp_path / "run")
    assert first.now + second.now == pytest.approx(200, rel=0.1)
    assert fit(Clock(monkeypatch, lambda step: 2.0), folder=tmp_path / "run").step == run.step


def test_validation_is_a_small_share_of_the_work_on_short_epochs(monkeypatch):
    data, checked, check = iwae.load_dataset(table(200), validation=table(2000)), [], Validation._check
    monkeypatch.setattr(Validation, "_check", lambda own, run: checked.append(own) or check(own, run))
    run = iwae.fit(small_mlp(data), data, epochs=1000)
    samples = len(checked) * 5 * (len(checked[0].validation) + len(checked[0].seen))
    assert samples < 0.1 * 1000 * len(data.train)
    bounds = [row["validation_nll"] for row in run.history]
    assert len(list(itertools.groupby(bounds))) == len(checked) and bounds[-1] != bounds[-2]


def test_a_users_hook_gets_a_new_bound_after_every_epoch():
    class Watch(iwae.Hook):
        def after_epoch(self, run): ...

    data = iwae.load_dataset(table(40))
    history = iwae.fit(small_mlp(data), data, epochs=30, hooks=[Watch()]).history
    assert np.diff([row["validation_nll"] for row in history]).all()
