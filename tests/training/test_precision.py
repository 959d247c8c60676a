import pytest
import torch

import iwae
from tests.helpers import small_mlp


@pytest.mark.parametrize("optimizer", ["released_adam", "soap"])
def test_bf16_rounds_the_networks_in_training_and_nothing_else(digits, optimizer):
    half, full, types = small_mlp(digits), small_mlp(digits), set()
    half.decoders[0].register_forward_hook(lambda network, _, output: types.add((network.training, output[0].dtype)))
    run = iwae.fit(half, digits, k=3, epochs=3, optimizer=optimizer, precision="bf16")
    exact = iwae.fit(full, digits, k=3, epochs=3, optimizer=optimizer, backend="reference")
    assert (True, torch.bfloat16) in types and (False, torch.bfloat16) not in types
    assert {tensor.dtype for tensor in (*half.parameters(), *run.optimizer_state.values())} == {torch.float32}
    assert run.history[-1]["validation_nll"] == pytest.approx(exact.history[-1]["validation_nll"], rel=0.01)
