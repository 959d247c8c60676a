import json
import logging
import os
import sys

import pytest
import torch

import iwae
from iwae.cli.main import main
from iwae.data.readers import builtin
from iwae.kernels.common import choice
from tests.helpers import shared

os.environ["DVC_NO_ANALYTICS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def mnist():
    return iwae.load_dataset("mnist")


@pytest.fixture
def fixed_mnist(monkeypatch):
    monkeypatch.setenv("IWAE_DATA_DIR", str(shared("data/mnist_fixed").parent))
    monkeypatch.setattr(builtin, "FIXED_URLS", ())
    return iwae.load_dataset("mnist_fixed")


@pytest.fixture(scope="session")
def digits(mnist):
    """A little MNIST, whose last batch is short."""
    return iwae.Data(mnist.train[:207], mnist.validation[:30], mnist.test[:30])


@pytest.fixture(scope="session")
def trained(mnist):
    """A small two-layer run with active and inactive units. Tests must not change it."""
    data = iwae.Data(mnist.train[:3000], mnist.validation[:50])
    model = iwae.mlp(data, latent=[14, 6], hidden=[[48], [16]])
    return iwae.fit(model, data, epochs=25, recipe="paper", lr=3e-3)


@pytest.fixture
def said():
    """The messages of the library."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    choice._last_said.clear()
    logging.getLogger("iwae").addHandler(handler)
    yield messages
    logging.getLogger("iwae").removeHandler(handler)


@pytest.fixture
def brief_training(monkeypatch):
    """Tables train for one epoch, for tests of what is written and not of how good it is."""
    from iwae.tables import filling

    monkeypatch.setattr("iwae.runs.recipes.best_epochs", lambda total: [1] + [0] * 7)
    monkeypatch.setattr("iwae.tables.blend.STEPS", 2)
    monkeypatch.setattr("iwae.tables.oddness.REFERENCE_ROWS", 50)
    monkeypatch.setattr("iwae.tables.jobs.NEARNESS_ROWS", 50)
    monkeypatch.setattr(filling, "TYPICAL_ROWS", 100)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `iwae ...` in an empty folder. Returns the JSON or text printed or, with `fails`, the error message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["iwae", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert bool(stopped.value.code) == fails, (stopped.value.code, printed.err)
        if fails:
            return f"{stopped.value.code}\n{printed.err}"
        return json.loads(printed.out) if "--json" in arguments else printed.out

    return run
