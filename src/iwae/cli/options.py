"""Options that several sub-commands share, and printing their results."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .safetensors checkpoint, or a run folder.")]
DataSource = Annotated[
    str | None,
    Option("--data", help="A built-in set's name, or your file or folder. Default: the model's built-in set."),
]
SplitChoice = Literal["train", "validation", "test", "all"]
SplitName = Annotated[
    SplitChoice | None,
    Option("--split", help="Default: the test split of the data that the model was trained on, and all of other data."),
]
IdColumn = Annotated[str | None, Option(help="A column that names each example.")]
LabelColumn = Annotated[str | None, Option(help="A column of classes, kept out of the model.")]
Reading = Annotated[
    list[str] | None,
    Option("--read", metavar="KEY=VALUE", help="Another option of load_dataset, such as types.zip=category."),
]
Encoder = Annotated[str | None, Option(metavar="MODULE:CLASS", help="Your own encoder.")]
Decoder = Annotated[str | None, Option(metavar="MODULE:CLASS", help="Your own decoder.")]
Own = Annotated[
    list[str] | None,
    Option(metavar="PART=MODULE:CLASS", help="Your own network, prior or likelihood. Repeat it for each."),
]
GivenLabel = Annotated[
    list[str] | None, Option(metavar="label=NAME", help="For a conditional model: the class of every example.")
]
Samples = Annotated[int, Option(min=1, help="Importance samples for each example.")]
Examples = Annotated[int | None, Option(min=1, help="Use only this many examples, drawn at random.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random draw.")]
Backend = Annotated[
    Literal["auto", "reference", "fused"], Option(help="auto takes the fused kernels where they apply.")
]
Device = Annotated[str, Option(help="cpu, cuda, mps or auto.")]
SaveModel = Annotated[Path | None, Option(help="Keep the model here, for --model. It holds no row or identifier.")]
Rule = Annotated[
    list[str] | None, Option(metavar="TEXT", help='A further rule for a table, such as "total = price * count".')
]
NoRule = Annotated[
    list[str] | None, Option(metavar="TEXT", help="Turn off a rule: as it is printed, by one of its columns, or all.")
]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON.")]


def show(results: dict[str, Any], as_json: bool) -> None:
    width = max(map(len, results), default=0)
    lines = "\n".join(f"{name:{width}}  {value}" for name, value in results.items())
    typer.echo(json.dumps(results, indent=2) if as_json else lines)
