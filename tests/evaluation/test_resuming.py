import pytest

import iwae
from iwae.evaluation import resuming as journal
from tests.helpers import linear_gaussian


def diagnose(model, x):
    bound, annealed = iwae.log_likelihood(model, x, 9, batch_size=3), iwae.ais(model, x, steps=6, chains=2, leapfrog=1)
    gap, bounds = iwae.inference_gap(model, x, bound, steps=8), iwae.bdmc(model, 2, steps=3, chains=2, leapfrog=1)
    return bound.mean, annealed.mean, gap.amortisation, bounds.gap


@pytest.mark.parametrize("saves", [2, 8, 15, 24])
def test_a_stopped_diagnosis_goes_on_to_the_same_numbers(tmp_path, monkeypatch, saves):
    model, x, _ = linear_gaussian(error=0.5)
    save, done = journal.Journal.save, []

    def save_and_stop(self):
        save(self)
        done.append(None)
        if len(done) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(journal.Journal, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt), journal.resuming(tmp_path / "saved", 0):
        diagnose(model, x)
    with journal.resuming(tmp_path / "saved", 0):
        resumed = diagnose(model, x)
    assert resumed == diagnose(model, x)
    assert len(done) == 4 + (1 + 6) + 8 + (1 + 3 + 3) + 1  # no step was taken twice
