"""Turns the flags that offline commands share into what those commands work on."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lambdag.cli import progress, terminal
from lambdag.cli.commands.options import require_names
from lambdag.config import choice
from lambdag.config.config import Config
from lambdag.config.network_settings import preset_advice
from lambdag.inputs.blind_spots import blind_spots
from lambdag.inputs.config_file import load_config
from lambdag.inputs.files.documents import source_name
from lambdag.inputs.from_files import read_files
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.api.server import Server
from lambdag.model.errors import BadInput


class Inputs(NamedTuple):
    """A cluster, the config to judge it by, and where that came from."""

    snapshot: Snapshot
    config: Config
    source: choice.ConfigSource


def read_inputs(
    paths: Sequence[Path] | None,
    config: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    release: int | None = None,
    *,
    scheduler: str | None = None,
    pod: str | None = None,
    check: Callable[[Config], object] = lambda _: None,
    warns_of_unseen: bool = True,
    needs_nodes: bool = True,
) -> Inputs:
    """Reads the files or the cluster, with `--config`, else a release's, else the defaults.

    Among several releases `scheduler` chooses, or else the scheduler that `pod` names. `check`
    sees the config as soon as it is known, which for `--config` is before the cluster is read.
    """
    wanted, chosen = release_name(scheduler), None
    if config is not None:
        chosen = choice.Choice(load_config(config), choice.given_in(source_name(config)))
        check(chosen.config)
    snapshot = read_snapshot(
        paths,
        kubeconfig,
        context,
        release,
        warns_of_unseen=warns_of_unseen,
        with_configs=chosen is None,
        wanted=wanted,
    )
    if paths and needs_nodes and not snapshot.nodes:
        terminal.say("The input has no nodes; `kubectl get nodes -o yaml` exports them.")
    if chosen is None:
        chosen = _found_in(snapshot, wanted, pod)
        check(chosen.config)
    advise_preset(snapshot, chosen.config)
    return Inputs(snapshot, *chosen)


def release_name(scheduler: str | None) -> choice.ReleaseName | None:
    if scheduler is None:
        return None
    namespace, slash, name = scheduler.rpartition("/")
    wanted = choice.ReleaseName(namespace if slash else None, name)
    for part in wanted:
        require_names({"--scheduler": part})
    return wanted


def _found_in(
    snapshot: Snapshot, wanted: choice.ReleaseName | None, pod: str | None
) -> choice.Choice:
    if snapshot.configs is None:
        if wanted is not None:
            raise BadInput("--scheduler: these files record no release's config; use --config")
        return choice.Choice(Config(), choice.DEFAULTS)
    named = (each.scheduler_name for each in snapshot.pods if pod in (each.key, each.name))
    return choice.choose(snapshot.configs, wanted, next(named, "") if pod else "")


def configs_to_try(config: Config, names: Sequence[str], *, compare: bool) -> dict[str, Config]:
    """A config for each profile to simulate, with that profile as its default."""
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
    with_configs: bool = False,
    wanted: choice.ReleaseName | None = None,
) -> Snapshot:
    with progress.shown() as report:
        if paths:
            snapshot = read_files(paths, report)
        else:
            from lambdag.inputs.live.cluster import read_cluster
            from lambdag.kube.client.credentials import find_target
            from lambdag.operator import logs

            logs.configure(as_json=False, level="warning")
            target = find_target(kubeconfig, context)
            snapshot = read_cluster(target, report, with_configs=with_configs, wanted=wanted)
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
    sizeless = [node.name for node in snapshot.nodes if not (node.allocatable or node.created)]
    if sizeless and any(node.created for node in snapshot.nodes):
        names = terminal.first_of(sizeless)
        terminal.say(f"Warning: node {names}: it has no size, and no exported node has its name")
    return snapshot


def advise_preset(snapshot: Snapshot, config: Config) -> None:
    if config.topology.label_by_tier or snapshot.objects.get(catalog.HYPERNODES):
        return
    if advice := preset_advice(lambda key: sum(key in node.labels for node in snapshot.nodes)):
        terminal.say(advice)


def warn_of_unseen(unseen: Sequence[str]) -> None:
    for each in blind_spots(unseen):
        terminal.say(f"Warning: {each}")
