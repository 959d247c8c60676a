import os
import socket
import subprocess
import sys

import pytest
import torch

import iwae
from tests.helpers import ROOT
from tests.training.recurrent import Sequences, recurrent_model

pytestmark = pytest.mark.slow


def launch(processes, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *(torchrun if processes == 2 else []), ROOT / "tests/training/recurrent.py", *arguments]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_two_processes_match_one_and_resume_after_a_kill(tmp_path):
    def last(name):
        return iwae.load(
            tmp_path / name / "last.safetensors", recurrent_model(iwae.Data(Sequences(), likelihood="categorical"))
        )

    for processes, name in ((1, "one"), (2, "two")):
        result = launch(processes, tmp_path / name)
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("trainable parameters") == 1
    torch.testing.assert_close(last("two").model.state_dict(), last("one").model.state_dict(), rtol=0, atol=1e-10)
    assert last("two").history[-1] == pytest.approx(last("one").history[-1])

    result = launch(2, tmp_path / "sampled", "sampler")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("saw 13 examples an epoch") == 2

    assert launch(2, tmp_path / "killed", "7").returncode != 0
    assert last("killed").step == 6
    assert "at step 6" in launch(2, tmp_path / "killed").stderr
    assert (tmp_path / "killed/last.safetensors").read_bytes() == (tmp_path / "two/last.safetensors").read_bytes()
