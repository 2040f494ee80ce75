"""The commands and their flags.

Each command imports what it needs when it runs, so that --help loads neither numba nor the
API client.
"""

import atexit
import enum
import gc
import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]

from lambdag import __version__
from lambdag.cli.commands import (
    apply_command,
    audit_command,
    capacity_command,
    explain_command,
    rebalance_command,
    run_command,
    simulate_command,
    snapshot_command,
)
from lambdag.cli.commands.options import (
    ConfigOption,
    ContextOption,
    DataFormat,
    DataFormatOption,
    KubeconfigOption,
    Output,
    OutputOption,
    PathsArgument,
    SchedulerOption,
)
from lambdag.kube.client.kubeconfig_loader import skip_generated_client
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.values.text import printable

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


class Shell(enum.StrEnum):
    """The shells that `lambdag completion` supports."""

    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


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


app.command()(audit_command.audit)
app.command()(capacity_command.capacity)
app.command()(explain_command.explain)
app.command()(rebalance_command.rebalance)
app.command()(snapshot_command.snapshot)
app.command()(apply_command.apply)
app.command()(run_command.run)
app.command()(simulate_command.simulate)


@app.command()
def topology(
    paths: PathsArgument = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Draw the network's domains as a tree, with how full each is."""
    import msgspec

    from lambdag.cli import progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.cli.reports import config_report, topology_report
    from lambdag.offline.network import describe

    given = inputs.read_inputs(paths, config, kubeconfig, context, scheduler=scheduler)
    with progress.shown():  # It calls a kernel.
        network, as_json = describe(given.snapshot, given.config), output is Output.JSON
    config_report.print_source(given.source, given.snapshot, as_json=as_json)
    if as_json:
        terminal.print_json(msgspec.to_builtins(network) | config_report.of_a_release(given.source))
    else:
        topology_report.print_text(network)


@app.command()
def profiles(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Default: all of them.")
    ] = None,
    output: DataFormatOption = DataFormat.YAML,
    config: ConfigOption = None,
) -> None:
    """Print the scoring profiles, as a config file to copy and edit."""
    from lambdag.cli.reports.profiles_report import print_profiles
    from lambdag.inputs.config_file import load_config

    print_profiles(load_config(config), names or [], as_json=output is DataFormat.JSON)


@app.command()
def schema(output: DataFormatOption = DataFormat.JSON) -> None:
    """Print the JSON Schema of the config file."""
    import yaml

    from lambdag.config.document import json_schema

    text = json.dumps(json_schema(), indent=2)
    print(text if output is DataFormat.JSON else yaml.safe_dump(json.loads(text), sort_keys=False))


@app.command()
def unpack(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
) -> None:
    """Write out the Helm chart, the examples, the manual and what builds the image."""
    from lambdag.cli import bundle, terminal

    bundle.unpack(folder)
    terminal.say(f"Wrote {folder}. The commands in its README.md and docs/ run from there.")


@app.command()
def completion(shell: Annotated[Shell, typer.Argument(help="The shell.")]) -> None:
    """Print the script that completes lambdag's commands and flags in a shell."""
    variable = "_LAMBDAG_COMPLETE"
    print(get_completion_script(prog_name="lambdag", complete_var=variable, shell=shell))


@app.command()
def demo(output: OutputOption = Output.TEXT, config: ConfigOption = None) -> None:
    """Compare lambdag with the real kube-scheduler in a throwaway cluster, then rebalance it."""
    from lambdag.cli import progress, terminal
    from lambdag.cli.reports import demo_report
    from lambdag.demo.comparison import compare
    from lambdag.planner.warmup import warm_up

    def compile_kernels() -> None:
        with progress.shown():
            warm_up(with_devices=False)

    show = demo_report.print_json if output is Output.JSON else demo_report.print_comparison
    show(compare(config, terminal.say, compile_kernels))


def tune_process() -> None:
    """Makes the settings that affect the whole process, and so must not happen on import."""
    gc.set_threshold(50_000, 10, 10)  # Imports, files and pods make many objects and few cycles.
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would spin, and get no work.
    skip_generated_client()


def invoke(arguments: list[str] | None = None, name: str = "lambdag") -> None:
    """Runs a command, by default that of `sys.argv`. It ends in `SystemExit`."""
    try:
        app(arguments, prog_name=name)
    except LambdagError as error:
        print(f"lambdag: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)


def main(name: str = "lambdag") -> None:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale lacks.
    invoke(name=name)


def kubectl_plugin() -> None:
    main("kubectl lambdag")
