"""Sub-commands that turn codes or examples into examples, and the scoring of images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from iwae.base.errors import IwaeError
from iwae.cli import options as o

if TYPE_CHECKING:
    from iwae.data.splits import Split
    from iwae.models.model import Model

Out = Annotated[
    Path | None,
    Option(
        help="A .png or .jpg grid, a .csv or .npy file, or a new folder for an image each. Default: a grid, or CSV."
    ),
]
BUILTIN_IN_A_GRID, ODDEST_SHOWN = 100, 5


def decode(
    model: o.ModelPath,
    codes: Annotated[Path, Argument(metavar="CODES", help="A table with the columns that `iwae encode` writes.")],
    out: Out = None,
    given: o.GivenLabel = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
) -> None:
    """Turn latent codes into examples: the mean of p(x | h). It is the way back from encode."""
    from iwae.cli import inputs, outputs
    from iwae.cli.example_files import read_codes, write_examples

    network = _open_model(model, inputs.own_paths(encoder, decoder, own), device)
    out = outputs.examples_output(out, "decoded", network.schema, model, str(codes.absolute()))
    latents, layer, labels = read_codes(codes, network)
    label = inputs.given_label(given, network.schema)
    write_examples(out, network, network.decode(latents, layer=layer, condition=labels if label is None else label))
    print(out)


def reconstruct(
    model: o.ModelPath,
    data: o.DataSource = None,
    out: Out = None,
    examples: o.Examples = None,
    given: o.GivenLabel = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
) -> None:
    """Encode examples and decode them again, in the input's order."""
    from iwae.cli import inputs, outputs
    from iwae.cli.example_files import write_examples

    network = _open_model(model, inputs.own_paths(encoder, decoder, own), device)
    out = outputs.examples_output(out, "reconstructions", network.schema, model, data)
    x = _some(inputs.open_examples(network, data, inputs.reading_options(read)), examples, out, seed)
    rebuilt = network.reconstruct(x, seed=seed, condition=inputs.given_label(given, network.schema))
    write_examples(out, network, rebuilt, x.ids)
    print(out)


def inpaint(
    model: o.ModelPath,
    mask: Annotated[
        Path,
        Option(help="Where to draw: the white of an image, or a .npy file's nonzero values. One, or one for each."),
    ],
    data: o.DataSource = None,
    out: Out = None,
    examples: o.Examples = None,
    given: o.GivenLabel = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
) -> None:
    """Draw the masked pixels of images, given their other pixels."""
    from iwae.cli import inputs, outputs
    from iwae.cli.example_files import write_examples

    network = _open_model(model, inputs.own_paths(encoder, decoder, own), device)
    out = outputs.examples_output(out, "inpainted", network.schema, model, data, str(mask.absolute()))
    hidden = inputs.open_mask(mask, network.schema)
    every = inputs.open_examples(network, data, inputs.reading_options(read))
    x = _some(every, examples, out, seed)
    hidden = hidden[x.rows] if hidden.ndim > 2 and len(hidden) == len(every) else hidden
    completed = network.inpaint(x, hidden, seed=seed, condition=inputs.given_label(given, network.schema))
    write_examples(out, network, completed, x.ids)
    print(out)


def score_images(network: "Model", model: Path, source: Path, out: Path, reading: dict[str, Any]) -> dict[str, Any]:
    """Writes each image's score and rank, and returns what `iwae score` prints."""
    from iwae.cli import inputs, outputs
    from iwae.evaluation import outliers
    from iwae.report.exports import write_image_scores
    from iwae.tables.explaining import ODD_SCORE

    data = str(source.absolute() if source.exists() else source)
    outputs.check_output(out, [".csv"], model, data)
    outputs.check_not_training_data(out, network.schema)
    images = inputs.open_examples(network, data, reading)
    scores = outliers.score_images(network, images)
    write_image_scores(out, images, scores)
    names = images.rows + 1 if images.ids is None else images.ids
    oddest = ", ".join(str(names[i]) for i in scores.argsort(descending=True, stable=True)[:ODDEST_SHOWN].tolist())
    counts = {"images": len(images), "images_scoring_over_3": int((scores > ODD_SCORE).sum())}
    return {"table": str(out)} | counts | {"oddest": oddest}


def _open_model(path: Path, own_paths: dict[str, str], device: str) -> "Model":
    from iwae.cli.inputs import open_run

    if (model := open_run(path, own_paths, device).model).schema.table is not None:
        raise IwaeError(f"{path} models a table with typed columns. For that, use iwae impute or iwae sample.")
    return model


def _some(every: "Split", examples: int | None, out: Path, seed: int) -> "Split":
    from iwae.cli.outputs import GRIDS

    is_a_look = every.schema.builtin and out.suffix.lower() in GRIDS
    return every.subset(examples or (BUILTIN_IN_A_GRID if is_a_look else None), seed)
