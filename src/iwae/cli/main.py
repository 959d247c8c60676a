"""The `iwae` command. Each sub-command imports the library only when it runs, so that --help appears at once."""

import sys

import typer

from iwae.base.errors import IwaeError
from iwae.cli import models, projects, tables, training

app = typer.Typer(
    help="Train, evaluate and prune importance-weighted autoencoders. Progress goes to stderr, results to stdout.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    projects.init,
    training.train,
    models.evaluate,
    tables.impute,
    tables.score,
    models.sample,
    models.encode,
    models.prune,
    models.compare,
    models.report,
):
    app.command()(command)
app.command()(projects.experiments)
app.command()(projects.sweep)
app.command("import")(training.import_pickle)
app.command()(training.legacy)


def main() -> None:
    try:
        app(prog_name="iwae")
    except (IwaeError, OSError) as error:
        sys.exit(f"Error: {error}")
