"""Says which config a command used."""

from lambdag.cli import terminal
from lambdag.config.choice import ConfigSource
from lambdag.inputs.snapshot import Snapshot


def print_source(source: ConfigSource, snapshot: Snapshot, *, as_json: bool) -> None:
    """The first line of a text report on a real cluster. Beside JSON, only a problem is said."""
    if as_json:
        if source.problem:
            terminal.say(f"Warning: {source.message}")
    elif snapshot.is_live:
        style = "yellow" if source.problem else "dim"
        terminal.console().print(terminal.plain(source.message, style))


def of_a_release(source: ConfigSource) -> dict[str, object]:
    """The key `config`, if a release came into it. So a cluster and its dump give the same JSON."""
    return {"config": source} if source.source == "release" or source.problem else {}
