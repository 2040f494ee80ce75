"""The flags that several commands take."""

import enum
from pathlib import Path
from typing import Annotated

import typer


class Output(enum.StrEnum):
    """The formats of a report."""

    TEXT = "text"
    JSON = "json"


class DataFormat(enum.StrEnum):
    """The formats of output that is itself data."""

    YAML = "yaml"
    JSON = "json"


PathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH...]",
        help="YAML or JSON files, folders of them, or - for standard input."
        " With none, the live cluster is read and nothing is written to it.",
    ),
]
OutputOption = Annotated[Output, typer.Option("--output", "-o", help="The format.")]
DataFormatOption = Annotated[DataFormat, typer.Option("--output", "-o", help="The format.")]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A SchedulerConfig file.")
]
KubeconfigOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, then the pod's own account."
    ),
]
ContextOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")
]
