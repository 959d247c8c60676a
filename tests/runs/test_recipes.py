import pytest
import torch

import iwae
from iwae.training.settings import Settings
from tests.helpers import OBJECTIVES, resolve_settings, same_weights, saved_bytes, small_mlp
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


@pytest.mark.parametrize(
    ("given", "resample"),
    [
        ({"k": 19}, None),
        ({"k": 19, "resample": "all"}, None),
        ({"k": 20}, 20),
        ({"k": 50, "objective": "dreg"}, 50),
        ({"k": 50, "objective": "ciwae"}, "all"),
        ({"k": 50, "resample": "All"}, "all"),
        ({"k": 50, "resample": "7"}, 7),
    ],
    ids=str,
)
def test_the_default_backward_pass(given, resample):
    settings = resolve_settings("released", **given)
    assert settings.resample == resample and settings.effective() == settings
    assert settings.with_at_most(5).resample is None


def test_all_is_the_exact_gradient_and_a_run_keeps_it(digits):
    def trained(**options):
        model = small_mlp(digits).double()
        return iwae.fit(model, digits, k=20, epochs=1, optimizer="sgd", **options)

    exact, plain = trained(resample="all"), trained(objective=lambda trace: -trace.log_weights.logsumexp(1))
    torch.testing.assert_close(exact.model.state_dict(), plain.model.state_dict())
    assert not same_weights(exact.model, trained().model)
    assert iwae.fit(exact, digits, epochs=1).settings["resample"] == "all"
