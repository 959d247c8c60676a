"""The `iwae` command. Each sub-command imports the library only when it runs, so that --help appears at once."""

import sys

import typer

from iwae.base.collector import collect_seldom
from iwae.base.errors import IwaeError
from iwae.cli import example_commands, model_commands, project_commands, table_commands, training_commands

app = typer.Typer(
    help="Train, evaluate and prune importance-weighted autoencoders. Progress goes to stderr, results to stdout.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    project_commands.init,
    training_commands.train,
    model_commands.evaluate,
    table_commands.impute,
    table_commands.score,
    model_commands.sample,
    model_commands.encode,
    example_commands.decode,
    example_commands.reconstruct,
    example_commands.inpaint,
    model_commands.prune,
    model_commands.compare,
    model_commands.report,
):
    app.command()(command)
app.command()(project_commands.upgrade)
app.command()(project_commands.experiments)
app.command()(project_commands.sweep)
app.command("import")(training_commands.import_pickle)
app.command()(training_commands.legacy)


def main() -> None:
    collect_seldom()
    try:
        app(prog_name="iwae")
    except (IwaeError, OSError) as error:
        sys.exit(f"Error: {error}")
