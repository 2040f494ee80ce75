"""The commands and their flags.

Each command imports what it needs when it runs, so that --help loads neither numba nor the
API client.
"""

import enum
import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from lambdag import __version__
from lambdag.cli import run_command
from lambdag.cli.options import ConfigOption, ContextOption, KubeconfigOption
from lambdag.model.config import DEFAULT_BATCH
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

PathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH...]",
        help="YAML or JSON files, folders of them, or - for standard input."
        " With none, the live cluster is read and nothing is written to it.",
    ),
]


class Output(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


class ConfigFormat(enum.StrEnum):
    YAML = "yaml"
    JSON = "json"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"lambdag {__version__}")
        raise typer.Exit


@app.callback()
def lambdag(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A Kubernetes scheduler that scores every node, to fit more work on the same machines."""


app.command()(run_command.run)


@app.command()
def simulate(
    paths: PathsArgument = None,
    profile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="How to score nodes. Default: the config's defaultProfile."
            " With --compare, repeat it or separate names by commas.",
        ),
    ] = None,
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Run several profiles side by side. Default: all of them."),
    ] = False,
    batch: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many pods the planner sees at a time.")
    ] = DEFAULT_BATCH,
    output: Annotated[Output, typer.Option("--output", "-o", help="The format.")] = Output.TEXT,
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show where every pod that has no node would go."""
    from lambdag.cli import inputs
    from lambdag.offline.config_file import load_config

    names = [name.strip() for each in profile or () for name in each.split(",")]
    configs = inputs.configs_to_try(load_config(config), names, compare=compare)
    snapshot = inputs.read_snapshot(paths, kubeconfig, context)

    from lambdag.cli import simulation

    simulation.show(snapshot, configs, batch, compare=compare, as_json=output is Output.JSON)


@app.command()
def topology(
    paths: PathsArgument = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="The format.")] = Output.TEXT,
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Draw the network's domains as a tree, with how full each is."""
    from lambdag.cli import inputs, topology_report
    from lambdag.offline.config_file import load_config
    from lambdag.offline.network import describe

    settings = load_config(config)
    network = describe(inputs.read_snapshot(paths, kubeconfig, context), settings)
    if output is Output.JSON:
        topology_report.print_json(network)
    else:
        topology_report.print_text(network)


@app.command()
def profiles(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Default: all of them.")
    ] = None,
    output: Annotated[
        ConfigFormat, typer.Option("--output", "-o", help="The format.")
    ] = ConfigFormat.YAML,
    config: ConfigOption = None,
) -> None:
    """Print the scoring profiles, as a config file to copy and edit."""
    from lambdag.cli.profiles_report import print_profiles
    from lambdag.offline.config_file import load_config

    print_profiles(load_config(config), names or [], as_json=output is ConfigFormat.JSON)


@app.command()
def schema() -> None:
    """Print the JSON Schema of the config file."""
    from lambdag.model.config_document import json_schema

    print(json.dumps(json_schema(), indent=2))


@app.command()
def demo(config: ConfigOption = None) -> None:
    """Compare lambdag with the real kube-scheduler, in a throwaway cluster on this machine."""
    from lambdag.cli import demo_report, terminal
    from lambdag.demo.comparison import compare

    demo_report.print_comparison(compare(config, terminal.say))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale lacks.
    try:
        app(prog_name="lambdag")
    except LambdagError as error:
        print(f"lambdag: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
