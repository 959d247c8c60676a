"""`compile=True` changes the speed alone."""

from functools import partial

import pytest
import torch

import iwae
from tests.helpers import small_mlp


@pytest.fixture
def compile_with(monkeypatch):
    torch.compiler.reset()
    yield lambda backend: monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch.compiler.reset()


def fit(data, layers=1, **settings):
    return iwae.fit(small_mlp(data, layers).double(), data, epochs=2, backend="reference", drop_last=True, **settings)


@pytest.mark.parametrize("settings", [{"k": 1}, {"k": 3, "layers": 2, "kl_weight": [[0, 0.1], [6, 1]]}])
def test_one_graph_gives_the_run_that_eager_steps_give(digits, compile_with, settings):
    graphs = []
    compile_with(lambda graph, inputs: graphs.append(graph) or torch._dynamo.lookup_backend("aot_eager")(graph, inputs))
    compiled, eager = fit(digits, compile=True, **settings), fit(digits, **settings)
    assert len(graphs) == 1
    assert compiled.history == [pytest.approx(row, rel=1e-9) for row in eager.history]
    torch.testing.assert_close(compiled.model.state_dict(), eager.model.state_dict())


def test_a_failure_to_compile_names_the_way_out(digits, compile_with):
    def no_compiler(graph, inputs):
        raise OSError("no C++ compiler")

    compile_with(no_compiler)
    with pytest.raises(iwae.IwaeError, match=r"torch.compile failed .*no C\+\+ compiler.*Leave compile unset"):
        fit(digits, compile=True)


@pytest.mark.parametrize("objective", ["dreg", "stl", "piwae"])
def test_two_backward_passes_are_refused(digits, objective):
    with pytest.raises(iwae.IwaeError, match="Leave compile unset"):
        fit(digits, k=4, objective=objective, compile=True)
