"""Building models. To add an architecture, write its two functions and add a row to `ARCHITECTURES`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.import_paths import build_by_path, import_by_path, is_import_path, name_of, with_own_values
from iwae.base.validation import check_choice, check_count
from iwae.data.dataset import Data
from iwae.data.inputs import in_memory
from iwae.data.schema import Schema
from iwae.data.splits import Split
from iwae.models.chain import Chain
from iwae.models.conditioning import add_classes, conditional_schema
from iwae.models.flows import FlowPosterior
from iwae.models.guessing import GuessingChain
from iwae.models.ladder import Ladder
from iwae.models.likelihood_registry import make_likelihood
from iwae.models.model import Model, check_model
from iwae.models.networks import ConvDecoder, ConvEncoder, ResidualMLP, TanhMLP, gaussian_heads, initialise
from iwae.models.priors import PRIORS
from iwae.models.sizes import resolve_groups, resolve_sizes

Networks = nn.Module | Sequence[nn.Module]
Design = dict[str, Any]
"""What rebuilds a model, as JSON. A part that the user wrote is only named, as {"own": NAME}."""

POSTERIORS = ("normal", "flow")


def mlp(
    data: Data,
    layers: int | None = None,
    seed: int = 0,
    *,
    latent: Any = None,
    hidden: Any = None,
    prior: Any = "normal",
    posterior: str = "normal",
    conditional: bool = False,
) -> Chain:
    """Builds the paper's model: a chain of tanh networks. Only this one runs on the fast native kernels.

    Args:
        data: From `load_dataset`. It gives the model its shape, its likelihood and its statistics.
        layers: Stochastic layers: 1 or 2, or any number when `latent` gives their sizes.
        seed: Draws the initial weights.
        latent: Units in each stochastic layer. By default 50, or [100, 50].
        hidden: Hidden widths, such as [200, 200], or a list of them for each layer.
        prior: Of the top layer: `normal`, `mixture`, `vamp`, `flow`, or a module of your own.
        posterior: `normal` or `flow`.
        conditional: Whether every network is also given the example's label, so that you can choose a class.

    Examples:
        >>> iwae.mlp(iwae.load_dataset("mnist")).count_parameters()
        425284
    """
    latent, hidden = resolve_sizes(layers, latent, hidden)
    if conditional and not all(hidden):
        raise IwaeError(f"hidden is {hidden}, but the label enters at the hidden layers. Give each network one.")
    design = {"latent": latent, "encoder_hidden": hidden, "decoder_hidden": [widths[::-1] for widths in hidden]}
    return _fresh({"kind": "mlp", **design}, data, seed, prior, posterior, conditional)


def conv(
    data: Data,
    seed: int = 0,
    *,
    latent: int = 50,
    prior: Any = "normal",
    posterior: str = "normal",
    conditional: bool = False,
) -> Chain:
    """Builds a convolutional encoder and decoder around one stochastic layer, for images.

    Args:
        data: From `load_dataset`. It gives the model its shape, its likelihood and its statistics.
        seed: Draws the initial weights.
        latent: Latent units.
        prior: Of the top layer: `normal`, `mixture`, `vamp`, `flow`, or a module of your own.
        posterior: `normal` or `flow`.
        conditional: Whether every network is also given the example's label, so that you can choose a class.
    """
    return _fresh({"kind": "conv", "latent": resolve_sizes(1, latent)[0]}, data, seed, prior, posterior, conditional)


def resnet(
    data: Data,
    layers: int | None = None,
    seed: int = 0,
    *,
    latent: Any = None,
    hidden: Any = None,
    prior: Any = "normal",
    posterior: str = "normal",
    conditional: bool = False,
) -> Chain:
    """Builds a chain of residual MLPs, for images or tables.

    Args:
        data: From `load_dataset`. It gives the model its shape, its likelihood and its statistics.
        layers: Stochastic layers.
        seed: Draws the initial weights.
        latent: Units in each stochastic layer.
        hidden: A width for each residual block, all equal. By default [256, 256].
        prior: Of the top layer: `normal`, `mixture`, `vamp`, `flow`, or a module of your own.
        posterior: `normal` or `flow`.
        conditional: Whether every network is also given the example's label, so that you can choose a class.
    """
    latent, hidden = resolve_sizes(layers, latent, [256, 256] if hidden is None else hidden)
    if any(len(set(widths)) != 1 for widths in hidden):
        raise IwaeError(f"hidden is {hidden}: a residual network's blocks have one width, as in [256,256].")
    return _fresh({"kind": "resnet", "latent": latent, "hidden": hidden}, data, seed, prior, posterior, conditional)


def ladder(
    data: Data,
    seed: int = 0,
    *,
    latent: Any = (2, 2, 2, 16),
    hidden: Any = 32,
    prior: Any = "normal",
    posterior: str = "normal",
    conditional: bool = False,
) -> Ladder:
    """Builds a top-down convolutional model, our best for images.

    Args:
        data: From `load_dataset`. It gives the model its shape, its likelihood and its statistics.
        seed: Draws the initial weights.
        latent: The channels of each group of latent maps, from x upwards, and last the units of the top vector. For a
            deep ladder give a list for each resolution, from half the image's size down, as in [[4, 4], [8, 8], 16].
        hidden: The networks' number of channels.
        prior: Of the top layer: `normal`, `mixture`, `vamp`, `flow`, or a module of your own.
        posterior: `normal` or `flow`.
        conditional: Whether every network is also given the example's label, so that you can choose a class.
    """
    if np.size(hidden) != 1:
        raise IwaeError(f"hidden is {hidden}: a ladder takes one number of channels, such as 32.")
    channels = check_count("hidden", np.ravel(hidden).tolist()[0])
    return _fresh(
        {"kind": "ladder", "hidden": channels, **resolve_groups(latent)}, data, seed, prior, posterior, conditional
    )


def table(
    data: Data,
    seed: int = 0,
    *,
    latent: Any = 16,
    hidden: Any = (128, 128),
    prior: Any = "normal",
    posterior: str = "normal",
    conditional: bool = False,
) -> Chain:
    """The residual network that `recipe=best` and `TableModel` give a table."""
    latent, hidden = resolve_sizes(1, latent, hidden)
    return _fresh({"kind": "table", "latent": latent, "hidden": hidden[0]}, data, seed, prior, posterior, conditional)


def custom(
    data: Data,
    encoder: Networks,
    decoder: Networks,
    *,
    context: nn.Module | None = None,
    prior: Any = None,
    posterior: str = "normal",
    recurrent: bool = False,
) -> Chain:
    """Builds a model from your own networks.

    Args:
        data: From `load_dataset`. It gives the model its shape, its likelihood and its statistics.
        encoder: Maps a batch to (mean, log_sigma) or a distribution. A list gives several layers, from x upwards.
        decoder: Maps latents to the likelihood's parameters, or a list likewise.
        context: Makes the model conditional. The other networks then also receive `context(condition)`.
        prior: A built-in name, a distribution, or a module whose call gives one. By default a standard normal.
        posterior: `flow` puts coupling layers on top of the encoder's normal.
        recurrent: Whether `context(condition, state)` returns (context, state), carried from batch to batch.
    """
    encoders, decoders = _as_chain(encoder), _as_chain(decoder)
    if not encoders or len(encoders) != len(decoders) or not all(isinstance(n, nn.Module) for n in encoders + decoders):
        raise IwaeError("encoder and decoder should each be a torch.nn.Module, or lists of them of one length.")
    if context is None and recurrent:
        raise IwaeError("recurrent= needs a context= network. torch.nn.Identity() passes the condition on.")
    model, named = Chain(data, encoders, decoders), isinstance(prior, str)
    model.prior, model.context, model.recurrent = None if named else prior, context, recurrent
    model.measure()
    model.architecture |= _densities(prior, posterior)
    with streams.borrowed_globals(streams.stream(0, "initial weights")):
        _add_densities(model, data)
    if named or posterior != "normal":
        model.try_out(data.train)
    return model


def _mlp(data: Data, design: Design) -> Model:
    sides = (design["encoder_hidden"], design["decoder_hidden"])
    return _stacked(
        data, design["latent"], lambda side, layer, inputs, heads: TanhMLP(inputs, sides[side][layer], heads)
    )


def _resnet(data: Data, design: Design) -> Model:
    hidden = design["hidden"]
    return _stacked(data, design["latent"], lambda _, layer, inputs, heads: ResidualMLP(inputs, hidden[layer], heads))


def _conv(data: Data, design: Design) -> Model:
    (latent,), shape, model = design["latent"], _image_shape(data), Chain(data, [], [])
    model.encoders.append(ConvEncoder(shape, latent))
    model.decoders.append(ConvDecoder(shape, latent, model.likelihood.widths))
    model.set_shapes([[latent]])
    return model


def _ladder(data: Data, design: Design) -> Model:
    return Ladder(data, _image_shape(data), design["latent"], design["hidden"], design.get("depths"))


class Architecture(NamedTuple):
    build: Callable[..., Model]  # the public function
    assemble: Callable[[Data, Design], Model]  # the bare networks of a design
    glorot: bool = False  # whether the weights start as in the paper, and not as the networks set them


ARCHITECTURES = {
    "mlp": Architecture(mlp, _mlp, glorot=True),
    "conv": Architecture(conv, _conv, glorot=True),
    "resnet": Architecture(resnet, _resnet),
    "ladder": Architecture(ladder, _ladder),
    "table": Architecture(table, lambda data, design: GuessingChain(data, design["latent"][0], design["hidden"])),
}


def build_model(
    data: Data, kind: str = "mlp", seed: int = 0, own: Mapping[str, Any] | None = None, **options: Any
) -> Model:
    """Builds a model from names and import paths, as params.yaml and the commands give them.

    Options that are None are left out. `own` are values for those of the user's constructors that name them.
    """
    options = {name: value for name, value in options.items() if value is not None}
    check_options(kind, options)
    model = _built(data, kind, seed, dict(own or {}), options)
    if own:
        model.architecture["own_values"] = [list(pair) for pair in sorted(own.items())]
    return model


def _built(data: Data, kind: str, seed: int, own: dict[str, Any], options: dict[str, Any]) -> Model:
    latent = options.get("latent", 50)
    available = _arguments(data, latent[0] if isinstance(latent, Sequence) and len(latent) == 1 else latent) | own
    with streams.borrowed_globals(streams.stream(seed, "initial weights")):
        networks = [build_by_path(options[role], available) for role in ("encoder", "decoder") if role in options]
        if is_import_path(kind):
            check_model(model := build_by_path(kind, available))
            model.architecture["latent_argument"] = available["latent"]
            return model
        if is_import_path(prior := options.get("prior", "")):
            if not networks:
                available["latent"] = ARCHITECTURES[kind].build(data, **options | {"prior": None}).shapes[-1][0]
            options["prior"] = build_by_path(prior, available)
        if networks:
            return custom(
                data, *networks, **{name: options[name] for name in ("prior", "posterior") if name in options}
            )
    return ARCHITECTURES[kind].build(data, seed=seed, **options)


def check_options(kind: str, options: dict[str, Any]) -> None:
    if "encoder" in options or "decoder" in options:
        if "encoder" not in options or "decoder" not in options or kind != "mlp":
            raise IwaeError("Set both network.encoder and network.decoder, and leave network.kind at its default.")
        takes = {"encoder", "decoder", "latent", "prior", "posterior"}
    elif is_import_path(kind):
        takes = {"latent"}
    else:
        check_choice("network.kind", kind, list(ARCHITECTURES))
        takes = set(inspect.signature(ARCHITECTURES[kind].build).parameters)
    if unused := [name for name in options if name not in takes]:
        raise IwaeError(f"{' and '.join(unused)} cannot apply to these networks. Leave that at its default.")
    _densities(None if is_import_path(options.get("prior")) else options.get("prior"), options.get("posterior"))


def assemble(design: Design, schema: Schema, paths: Mapping[str, str] | None = None) -> Model:
    """An untrained model of a stored design. `paths` are the import paths that the user gives for its own parts."""
    paths, own = dict(paths or {}), dict(design.get("own_values", ()))
    likelihood = paths.pop("likelihood", None)
    data = blank(schema, likelihood and with_own_values(import_by_path(likelihood), own)())
    if design["kind"] not in ARCHITECTURES:
        options = {name: design.get(name) for name in ("prior", "posterior") if "network" not in paths}
        latent = design.get("latent_argument") or design["latent"][0]
        return build_model(data, paths.pop("network", "mlp"), 0, own, latent=latent, **options | paths)
    with streams.borrowed_globals(0):
        model = _assembled(design, data)
        if "prior" in paths:
            model.prior = build_by_path(paths["prior"], _arguments(data, design["latent"][-1]) | own)
    return model


def own_parts(design: Design) -> list[str]:
    """What a checkpoint cannot rebuild, because a user wrote it."""
    return ["networks"] * (design["kind"] not in ARCHITECTURES) + [k for k, v in design.items() if isinstance(v, dict)]


def blank(schema: Schema, likelihood: Any = None) -> Data:
    """Stands in for the training data, in a model whose weights and statistics will be loaded."""
    return Data(Split(torch.zeros(3, schema.features or 0), schema, np.arange(3)), likelihood=likelihood)


def _arguments(data: Data, latent: Any) -> dict[str, Any]:
    """What a user's constructor may name."""
    heads = len(make_likelihood(blank(data.schema, data.own_likelihood)).heads)
    return {"data": data, "features": data.schema.features, "image_shape": data.schema.image_shape} | {
        "latent": latent,
        "heads": heads,
    }


def _fresh(design: Design, data: Data, seed: int, prior: Any, posterior: str, conditional: bool) -> Any:
    key, whole, data = streams.stream(check_count("seed", seed, least=0), "initial weights"), data, in_memory(data)
    if conditional:
        with streams.borrowed_globals(0):
            schema = conditional_schema(data.schema, whole)
        data = Data(replace(data.train, schema=schema), likelihood=data.own_likelihood)
        design = design | {"conditional": True}
    with streams.borrowed_globals(key):
        model: Any = _assembled(design | _densities(prior, posterior), data)
    if ARCHITECTURES[design["kind"]].glorot:
        initialise(nn.ModuleList([model.encoders, model.decoders]), streams.generator(key))
    model.start_output_at(model.likelihood.start(data.train))
    if prior is not None and not isinstance(prior, str):
        model.prior = prior
        model.try_out(whole.train if conditional else data.train)
    return model


def _assembled(design: Design, data: Data) -> Model:
    if data.schema.features is None or data.schema.likelihood == "categorical":
        raise IwaeError("The built-in networks need data from iwae.load_dataset. For other data, use iwae.custom.")
    model = ARCHITECTURES[design["kind"]].assemble(data, design)
    model.architecture |= design
    model.likelihood.centre_on(data.train)
    if data.schema.classes:
        add_classes(model, len(data.schema.classes))
    _add_densities(model, data)
    return model


def _densities(prior: Any, posterior: str | None) -> Design:
    design: Design = {}
    if isinstance(prior, str):
        check_choice("prior", prior, list(PRIORS))
        design["prior"] = prior
    elif prior is not None:
        design["prior"] = {"own": name_of(prior)}
    check_choice("posterior", posterior or "normal", POSTERIORS)
    return {name: value for name, value in (design | {"posterior": posterior or "normal"}).items() if value != "normal"}


def _add_densities(model: Any, data: Data) -> None:
    design = model.architecture
    if isinstance(design.get("prior"), str):
        model.prior = PRIORS[design["prior"]](model, data).to(model.like)
    if design.get("posterior") == "flow":
        model.flows = nn.ModuleList(FlowPosterior(shape[0]) for shape in model.shapes if len(shape) == 1).to(model.like)


def _stacked(data: Data, latent: list[int], network: Callable[[int, int, int, dict[str, int]], nn.Module]) -> Chain:
    """`network` takes the side (0 for the encoder), the layer, the inputs and the heads."""
    model = Chain(data, [], [])
    likelihood = model.likelihood
    for layer, units in enumerate(latent):
        below = latent[layer - 1] if layer else likelihood.inputs
        heads = gaussian_heads(below) if layer else dict(zip(likelihood.heads, likelihood.widths, strict=True))
        model.encoders.append(network(0, layer, below, gaussian_heads(units)))
        model.decoders.append(network(1, layer, units, heads))
    model.set_shapes([[units] for units in latent])
    return model


def _image_shape(data: Data) -> tuple[int, int, int]:
    if data.schema.image_shape is None:
        raise IwaeError("The convolutional networks need images, and these data are a table. Use mlp or resnet.")
    return data.schema.image_shape


def _as_chain(networks: Any) -> list[nn.Module]:
    return list(networks) if isinstance(networks, list | tuple | nn.ModuleList) else [networks]
