"""The flags and the output of `lambdag snapshot`."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from lambdag.cli import files
from lambdag.cli.commands.options import (
    ConfigOption,
    ContextOption,
    DataFormat,
    KubeconfigOption,
    SchedulerOption,
)


def snapshot(
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Where to write. Default: standard output."),
    ] = None,
    output: Annotated[
        DataFormat | None,
        typer.Option("--output", "-o", help="Default: JSON, unless FILE ends in .yaml or .yml."),
    ] = None,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Save what scheduling reads of the live cluster, for offline use and bug reports."""
    from lambdag.cli import progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.config import choice
    from lambdag.inputs.config_file import load_config
    from lambdag.inputs.live.export import export
    from lambdag.kube.client.credentials import find_target
    from lambdag.operator import logs

    logs.configure(as_json=False, level="warning")
    settings, wanted = load_config(config) if config else None, inputs.release_name(scheduler)
    target = find_target(kubeconfig, context)
    is_yaml = output is DataFormat.YAML if output else file and file.suffix in (".yaml", ".yml")
    with files.replacing(file) if file else contextlib.nullcontext(sys.stdout) as out:
        with progress.shown() as report:
            items, unseen, configs = export(target, settings, report, wanted)
        if wanted and not config:
            choice.choose(configs, wanted)  # It refuses a name that no release has.
        out.writelines(_as_yaml(items) if is_yaml else _as_json(items))
    inputs.warn_of_unseen(unseen)
    for each in configs:
        if problem := choice.read(each).source.problem:
            terminal.say(f"Warning: the config in the ConfigMap {each} cannot be used: {problem}")
        elif each.name:
            terminal.say(f"Recorded the config in the ConfigMap {each}")
    if file:
        terminal.say(f"Wrote {len(items) - 1:,} objects to {file}")


def _as_json(items: list[bytes]) -> Iterator[str]:
    """A List with one object on each line."""
    yield '{"apiVersion": "v1", "kind": "List", "items": ['
    for index, item in enumerate(items):
        yield f"{',' * bool(index)}\n{json.dumps(json.loads(item), separators=(',', ':'))}"
    yield "\n]}\n"


def _as_yaml(items: list[bytes]) -> Iterator[str]:
    import yaml

    for item in items:
        yield yaml.safe_dump(json.loads(item), sort_keys=False, explicit_start=True)
