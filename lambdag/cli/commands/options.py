"""The flags that several commands take."""

import enum
import re
from pathlib import Path
from typing import Annotated

import typer

from lambdag.model.errors import BadInput

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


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
PricesOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Your prices, by resource or instance type: YAML or CSV."),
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


SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="[NAMESPACE/]NAME",
        help="The installed release whose config to use. Default: look for one.",
    ),
]


def _release(text: str) -> int:
    from lambdag.model.api.server import release_of

    if (release := release_of(text)) is None:
        raise BadInput(f"--kubernetes-version: expected one such as 1.36, not {text!r}")
    return release


ReleaseOption = Annotated[
    int | None,
    typer.Option(
        "--kubernetes-version",
        parser=_release,
        metavar="1.N",
        help="Follow this release's rules. Default: the cluster's, or the newest kubelet's.",
    ),
]


def require_names(by_flag: dict[str, str | None]) -> None:
    for flag, name in by_flag.items():
        if name is not None and not _NAME.fullmatch(name):
            raise BadInput(f"{flag}: {name!r} is not a Kubernetes name")
