import pytest

import iwae
from iwae.training.settings import Settings
from tests.helpers import OBJECTIVES, resolve_settings, saved_bytes, small_mlp
from tests.training.test_loop import StopAt

GROWING = [(1, 1e-3, 1), (1, 1e-3, 4), (1, 1e-3)]


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_growing_k_equals_separate_calls_and_resumes(digits, tmp_path, backend):
    options = {"recipe": "fast", "objective": "dreg", "batch_size": 20, "backend": backend}
    apart = small_mlp(digits)
    for k in (1, 4, 6):
        apart = iwae.fit(apart, digits, k, epochs=1, lr=1e-3, **options)

    def fit(*hooks):
        return iwae.fit(small_mlp(digits), digits, 6, schedule=GROWING, folder=tmp_path, hooks=hooks, **options)

    with pytest.raises(ZeroDivisionError):
        fit(StopAt(15))
    whole = fit()
    assert [row["k"] for row in whole.history] == [1, 4, 6]
    whole.hook_state.clear()  # the folder's note of the data
    assert saved_bytes(whole, tmp_path) == saved_bytes(apart, tmp_path)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("most", [1, 2, 3, 8, 50, 51])
def test_fewer_samples_leave_valid_settings(objective, most):
    settings = resolve_settings("fast", k=50, objective=objective, resample=4).with_at_most(most)
    assert Settings(**settings.model_dump()) == settings
    assert min(most, 50) / 2 < settings.k <= min(most, 50)


def test_the_fast_recipe_gives_way_to_the_user():
    assert [resolve_settings("fast", k=k).resample is None for k in (1, 3, 50)] == [True, True, False]
    given = {"k": 50, "resample": 50, "batch_size": 7, "optimizer": "adam"}
    assert resolve_settings("fast", **given).model_dump(include=set(given)) == given


def test_a_stage_with_no_samples_is_refused(digits):
    with pytest.raises(iwae.IwaeError, match="k is 0"):
        iwae.fit(small_mlp(digits), digits, schedule=[(1, 1e-3, 0)])
