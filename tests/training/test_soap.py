import copy

import pytest
import torch
from torch import nn

import iwae
from iwae.base.errors import DivergedError
from iwae.training.optimizers import soap
from tests.helpers import saved_bytes, small_mlp, table

GROUP = {"lr": 0.01, "betas": (0.95, 0.99), "eps": 1e-8, "weight_decay": 0.0}


def optimizer_for(parameters, **changes):
    state = {key: value for layer in soap.layers_of(parameters) for key, value in layer.fresh_state().items()}
    optimizer = soap.Soap(parameters, state, 0)
    optimizer.param_groups[0].update(GROUP | changes)
    return optimizer


def gradients(steps, *shape):
    return torch.randn(steps, *shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize(("shape", "factor"), [((), 1), ((7,), 1), ((301, 1204), 0.5)])
def test_without_a_side_to_rotate_it_is_adam(shape, factor):
    ours, theirs = (torch.ones(shape, dtype=torch.float64, requires_grad=True) for _ in range(2))
    optimizers = (
        optimizer_for({"scale": ours}, weight_decay=0.1),
        torch.optim.Adam([theirs], **GROUP | {"lr": 0.01 * factor, "weight_decay": 0.1}),
    )
    for gradient in gradients(5, *shape):
        ours.grad = theirs.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-12)


def test_the_first_step_is_the_orthogonal_factor_of_the_gradient():
    """In its own singular vectors a matrix is diagonal, and Adam's first step is the sign."""
    linear = nn.Linear(5, 6).double().requires_grad_(False)
    before, gradient = torch.column_stack([linear.weight, linear.bias]), gradients(1, 6, 6)[0]
    linear.weight.grad, linear.bias.grad = gradient[:, :5], gradient[:, 5]
    optimizer_for(dict(linear.named_parameters())).step()
    u, _, vh = torch.linalg.svd(gradient)
    torch.testing.assert_close(
        torch.column_stack([linear.weight, linear.bias]), before - 0.01 * u @ vh, rtol=0, atol=1e-7
    )


def test_rotating_the_problem_rotates_the_path():
    left, right = (torch.linalg.qr(matrix)[0] for matrix in gradients(2, 5, 5))
    plain, rotated = (torch.zeros(5, 5, dtype=torch.float64) for _ in range(2))
    optimizers = [optimizer_for({"weight": weight}) for weight in (plain, rotated)]
    for gradient in gradients(2 * soap.BASIS_EVERY + 3, 5, 5):
        plain.grad, rotated.grad = gradient, left @ gradient @ right
        for optimizer in optimizers:
            optimizer.step()
    assert plain.abs().max() > 0.01
    torch.testing.assert_close(rotated, left @ plain @ right, rtol=0, atol=1e-6)


def test_a_gradient_that_is_not_finite_is_a_divergence():
    weight = torch.zeros(3, 3)
    weight.grad = torch.full((3, 3), torch.inf)
    with pytest.raises(DivergedError):
        optimizer_for({"weight": weight}).step()


@pytest.mark.parametrize(("layers", "options"), [(1, {}), (2, {"k": 6, "objective": "dreg"})], ids=str)
def test_the_kernels_give_it_the_reference_gradient(digits, layers, options):
    fused = small_mlp(digits, layers)
    exact, data = copy.deepcopy(fused).double(), iwae.Data(digits.train[:47])
    for model, backend in ((fused, "fused"), (exact, "reference")):
        # With so small a rate both stand still, and the last, short batch's gradients can be compared.
        iwae.fit(model, data, epochs=1, recipe="fast", lr=1e-12, batch_size=20, backend=backend, **options)
    for ours, expected in zip(fused.parameters(), exact.parameters(), strict=True):
        assert (ours.grad - expected.grad).abs().max() <= 2e-4 * expected.grad.abs().max()


def test_it_learns_more_than_adam_in_the_same_steps(mnist):
    data = iwae.Data(mnist.train[:2000])
    ours, adam = (
        iwae.fit(small_mlp(data), data, epochs=10, recipe="fast", optimizer=name, lr=0.01, batch_size=100).history[-1]
        for name in ("soap", "adam")
    )
    assert ours["train_nll"] < adam["train_nll"] - 2


def test_its_bytes_do_not_depend_on_the_threads(mnist, tmp_path):
    data, contents = iwae.Data(mnist.train[:1500]), set()
    for threads in (2, 1):
        torch.set_num_threads(threads)
        run = iwae.fit(iwae.mlp(data), data, epochs=1, recipe="fast", backend="fused")
        assert torch.get_num_threads() == threads
        contents.add(saved_bytes(run, tmp_path))
    assert len(contents) == 1


def test_a_convolution_steps_as_the_matrix_of_its_filters():
    filters, matrix = torch.zeros(4, 2, 3, 3).double(), torch.zeros(4, 18).double()
    optimizers = [optimizer_for({"weight": weight}) for weight in (filters, matrix)]
    for gradient in gradients(3, 4, 18):
        filters.grad, matrix.grad = gradient.view_as(filters), gradient
        for optimizer in optimizers:
            optimizer.step()
    assert matrix.all() and filters.flatten(1).equal(matrix)


def test_it_trains_on_a_table():
    data = iwae.load_dataset(table())
    history = iwae.fit(small_mlp(data), data, epochs=10, optimizer="soap", lr=3e-3).history
    assert history[-1]["train_nll"] < history[0]["train_nll"] - 1


def test_frozen_parameters_stay_and_a_change_of_them_is_refused(digits):
    model = small_mlp(digits)
    bias = model.encoders[0].hidden[0].bias.requires_grad_(False)
    run = iwae.fit(model, digits, epochs=1, optimizer="soap")
    assert not bias.any()
    bias.requires_grad_(True)
    with pytest.raises(iwae.IwaeError, match="Train the same parameters as before"):
        iwae.fit(run, digits, epochs=1, optimizer="soap")


@pytest.mark.parametrize(
    ("options", "named"), [({}, True), ({"weight_decay": 1e-4}, False), ({"optimizer": "adam"}, False)], ids=str
)
def test_a_divergence_names_weight_decay_where_it_may_help(digits, options, named):
    with pytest.raises(DivergedError) as error:
        iwae.fit(small_mlp(digits), digits, epochs=3, recipe="fast", lr=1e6, batch_size=20, **options)
    assert ("set weight_decay" in str(error.value)) == named
