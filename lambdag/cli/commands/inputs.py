"""Turns the flags that offline commands share into what those commands work on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from lambdag.cli import progress, terminal
from lambdag.config.config import Config
from lambdag.config.network_settings import preset_advice
from lambdag.inputs.blind_spots import blind_spots
from lambdag.inputs.from_files import read_files
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.api.server import Server
from lambdag.model.errors import BadInput


def configs_to_try(config: Config, names: Sequence[str], *, compare: bool) -> dict[str, Config]:
    """A config for each profile to simulate, with that profile as its default."""
    if not compare and len(names) > 1:
        raise BadInput("--profile: several profiles need --compare")
    if compare and not names:
        names = [config.default_profile, *config.all_profiles]
    elif compare and len(set(names)) == 1:
        choices = [config.default_profile], ["kube-default", "kube-packing"], ["default"]
        names = [*next(peers for peers in choices if names[0] not in peers), *names]
    return {name: config.with_default_profile(name) for name in names or [config.default_profile]}


def read_snapshot(
    paths: Sequence[Path] | None,
    kubeconfig: Path | None,
    context: str | None,
    release: int | None = None,
    *,
    warns_of_unseen: bool = True,
) -> Snapshot:
    with progress.shown() as report:
        if paths:
            snapshot = read_files(paths, report)
        else:
            from lambdag.inputs.live.cluster import read_cluster
            from lambdag.kube.client.credentials import find_target
            from lambdag.operator import logs

            logs.configure(as_json=False, level="warning")
            snapshot = read_cluster(find_target(kubeconfig, context), report)
    if release is not None:
        snapshot = dataclasses.replace(snapshot, server=Server(release, snapshot.server.served))
    if caveat := snapshot.server.caveat():
        terminal.say(f"Warning: {caveat}")
    if warns_of_unseen:
        warn_of_unseen(snapshot.unseen)
    if unused := snapshot.unused_kinds:
        terminal.say("Not used: " + ", ".join(f"{n} {kind}" for kind, n in unused.items()))
    if snapshot.unknown_fields:
        terminal.say("Unknown fields, ignored: " + ", ".join(snapshot.unknown_fields))
    if unsupported := ", ".join(snapshot.unsupported_fields):
        terminal.say(
            f"Unsupported fields, whose devices and claims are not allocated: {unsupported}"
        )
    if paths and not snapshot.nodes:
        terminal.say("The input has no nodes; `kubectl get nodes -o yaml` exports them.")
    return snapshot


def advise_preset(snapshot: Snapshot, config: Config) -> None:
    if config.topology.label_by_tier or snapshot.objects.get(catalog.HYPERNODES):
        return
    if advice := preset_advice(lambda key: sum(key in node.labels for node in snapshot.nodes)):
        terminal.say(advice)


def warn_of_unseen(unseen: Sequence[str]) -> None:
    for each in blind_spots(unseen):
        terminal.say(f"Warning: {each}")
