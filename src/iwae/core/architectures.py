"""Building models: the paper's MLPs, a convolutional pair, or the user's own networks."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from iwae.core import streams
from iwae.core.batches import ordered_batches
from iwae.core.data import Data, Description, Split
from iwae.core.errors import IwaeError
from iwae.core.import_paths import build_by_path
from iwae.core.likelihoods import make_likelihood
from iwae.core.model import Model
from iwae.core.networks import GAUSSIAN_HEADS, ConvDecoder, ConvEncoder, TanhMLP, initialise
from iwae.core.sizes import resolve_sizes
from iwae.core.validation import check_count

Networks = nn.Module | Sequence[nn.Module]


def mlp(data: Data, layers: int | None = None, seed: int = 0, *, latent: Any = None, hidden: Any = None) -> Model:
    """The paper's model with one or two stochastic layers, or any depth when `latent` gives the sizes."""
    latent, hidden = resolve_sizes(layers, latent, hidden)
    mirrored = [widths[::-1] for widths in hidden]
    return _fresh({"kind": "mlp", "latent": latent, "encoder_hidden": hidden, "decoder_hidden": mirrored}, data, seed)


def conv(data: Data, seed: int = 0, *, latent: int = 50) -> Model:
    """A convolutional encoder and decoder around one stochastic layer."""
    return _fresh({"kind": "conv", "latent": [check_count("latent", latent)]}, data, seed)


def custom(
    data: Data,
    encoder: Networks,
    decoder: Networks,
    *,
    context: nn.Module | None = None,
    prior: nn.Module | None = None,
    recurrent: bool = False,
) -> Model:
    """A model of your own networks, or of two lists of them, from the layer next to x upwards.

    `encoder(x)` returns (mean, log_sigma), and `decoder(h)` the likelihood's parameters. With a `context` network the
    model is conditional: both also receive `context(condition)`, which `prior` may turn into (mean, log_sigma).
    If `recurrent`, `context(condition, state)` returns (context, state), and the state is carried from batch to batch.
    """
    encoders, decoders = _as_chain(encoder), _as_chain(decoder)
    if not encoders or len(encoders) != len(decoders) or not all(isinstance(n, nn.Module) for n in encoders + decoders):
        raise IwaeError("encoder and decoder should each be a torch.nn.Module, or lists of them of one length.")
    if context is None and (prior is not None or recurrent):
        raise IwaeError("prior= and recurrent= need a context= network. torch.nn.Identity() passes the condition on.")
    description = _description_of(data)
    likelihood = make_likelihood(description.likelihood, description.features)
    if isinstance(data.train, Split):
        likelihood.adapt(data.train.values, data.train.full_scale)
    units: list[list[int] | None] = [None] * len(encoders)
    model = Model(encoders, decoders, likelihood, description, {"kind": "custom"}, units, prior, context, recurrent)
    likelihood.to(model.like)
    model.units = _measure_units(model, data)
    model.architecture["latent"] = [None if layer is None else len(layer) for layer in model.units]
    return model


def by_import_path(data: Data, encoder: str, decoder: str, latent: int, seed: int = 0) -> Model:
    description = data.description
    available = {"features": description.features, "image_shape": description.image_shape, "latent": latent}
    available["heads"] = len(make_likelihood(description.likelihood).heads)
    with streams.borrowed_globals(streams.stream(seed, "initial weights")):
        return custom(data, build_by_path(encoder, available), build_by_path(decoder, available))


def assemble(architecture: dict[str, Any], description: Description) -> Model:
    """An untrained model of one of the library's own kinds."""
    if description.features is None or description.likelihood == "categorical":
        raise IwaeError("The built-in networks need data from iwae.load_dataset. For other data, use iwae.custom.")
    likelihood = make_likelihood(description.likelihood, description.features)
    latent = architecture["latent"]
    encoders: list[nn.Module] = []
    decoders: list[nn.Module] = []
    with streams.borrowed_globals(0):  # PyTorch's layers draw default weights, which are replaced
        if architecture["kind"] == "mlp":
            for layer, units in enumerate(latent):
                below, heads = (
                    (latent[layer - 1], GAUSSIAN_HEADS) if layer else (description.features, likelihood.heads)
                )
                encoders.append(TanhMLP(below, architecture["encoder_hidden"][layer], units, GAUSSIAN_HEADS))
                decoders.append(TanhMLP(units, architecture["decoder_hidden"][layer], below, heads))
        elif description.image_shape is None:
            raise IwaeError("The convolutional networks need images, and these data are a table. Use the MLP.")
        else:
            encoders.append(ConvEncoder(description.image_shape, latent[0]))
            decoders.append(ConvDecoder(description.image_shape, latent[0], len(likelihood.heads)))
    return Model(encoders, decoders, likelihood, description, architecture, [list(range(size)) for size in latent])


def _fresh(architecture: dict[str, Any], data: Data, seed: int) -> Model:
    model = assemble(architecture, _description_of(data))
    initialise(model, streams.generator(streams.stream(check_count("seed", seed, least=0), "initial weights")))
    output = model.decoders[0]
    assert isinstance(output, TanhMLP | ConvDecoder)
    output.start_output_at(model.likelihood.adapt(data.train.values, data.train.full_scale))
    return model


def _description_of(data: Data) -> Description:
    if not isinstance(data, Data):
        raise IwaeError(f"data is a {type(data).__name__}. Pass the result of iwae.load_dataset, or an iwae.Data.")
    return data.description


def _as_chain(networks: Any) -> list[nn.Module]:
    return list(networks) if isinstance(networks, list | tuple | nn.ModuleList) else [networks]


def _measure_units(model: Model, data: Data) -> list[list[int] | None]:
    """Runs one batch through the networks, which also finds mismatched shapes before training does."""
    with model.evaluating(), streams.borrowed_globals(0):
        batch = next(ordered_batches(model, data.train, 2, seed=0))
        try:
            context, _ = model.observe(batch.condition)
            latents, _ = model.infer(batch.x, streams.KeyedNoise(0, batch.examples, range(2)), context)
            model.log_joint(batch.x, latents, context)
        except (RuntimeError, TypeError) as error:
            raise IwaeError(f"The networks fail on a batch of shape {list(batch.x.shape)}: {error}") from error
    return [list(range(h.shape[2])) if h.ndim == 3 else None for h in latents]
