"""Turns a parsed config file into a `Config`, and describes that file as a JSON Schema."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from lambdag.config import scorers
from lambdag.config.config import API_VERSION, KIND, Config, NodeSelector
from lambdag.config.network_settings import TopologySettings
from lambdag.config.profiles import Profile
from lambdag.model.api import wire
from lambdag.model.dra.cel.programs import program
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.model.values import quantity, selectors
from lambdag.model.values.settings import NAME_PATTERN

HEADER = {"apiVersion": API_VERSION, "kind": KIND}
# It must be valid as a label value, and leave room for the "-strict" suffix.
_SCHEDULER_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,54}[a-z0-9])?")
# Its pods' events name it as their reporter, which allows no more.
_EXTRA_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?")
# The name is also that of our Lease, which we would take from its owner.
_OWNERS = {KUBE_SCHEDULER: "kube-scheduler"} | dict.fromkeys(
    ("kube-scheduler", "kube-controller-manager", "cloud-controller-manager"), "Kubernetes"
)
_RESERVED = (quantity.CPU, quantity.MEMORY, quantity.PODS, scorers.ACCELERATORS)


def only_document(documents: Iterable[Any]) -> dict[str, Any]:
    """The one document that a config file has."""
    found = list(documents)
    if len(found) != 1 or not isinstance(found[0], dict):
        raise BadInput(f"expected exactly one document, with apiVersion and kind: {KIND}")
    return found[0]


def config_from_document(document: dict[str, Any]) -> Config:
    settings = dict(document)
    for key, expected in HEADER.items():
        if (found := settings.pop(key, None)) != expected:
            raise BadInput(f"{key}: expected {expected}, found {found or 'nothing'}")
    # One at a time, because msgspec's errors name neither a map's key nor a scorer.
    if isinstance(written := settings.get("profiles"), dict):
        for name, profile in written.items():
            with errors_at(f"profiles.{name}"):
                _check_profile(name, profile)
    config = wire.decode(settings, Config)

    if not _SCHEDULER_NAME.fullmatch(config.scheduler_name):
        raise BadInput("schedulerName: use up to 56 lower-case letters, digits and inner dashes")
    if owner := _OWNERS.get(config.scheduler_name):
        raise BadInput(f"schedulerName: {config.scheduler_name} belongs to {owner}")
    with errors_at("extraSchedulerNames"):
        _check_extra_names(config)
    with errors_at("defaultProfile"):
        config.profile_named(config.default_profile)
    with errors_at("allowedProfiles"):
        for name in config.allowed_profiles:
            config.profile_named(name)
    for position, selector in enumerate(config.prefer):
        with errors_at(f"prefer[{position}]"):
            _check_selector(selector)
    for position, expression in enumerate(config.devices.prefer):
        if problem := program(expression).problem:
            raise BadInput(f"devices.prefer[{position}]: {problem}")
    _check_dimensions(config)
    with errors_at("topology"):
        _check_topology(config.topology)
    return config


def json_schema() -> dict[str, Any]:
    _, definitions = msgspec.json.schema_components([Config])
    root = definitions.pop(Config.__name__)
    header = {key: {"const": value} for key, value in HEADER.items()}
    root |= {"title": KIND, "properties": header | root["properties"], "required": list(HEADER)}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def _check_extra_names(config: Config) -> None:
    for name in config.extra_scheduler_names:
        if not _EXTRA_NAME.fullmatch(name):
            raise BadInput(
                f"{name[:80]!r} must be up to 63 lower-case letters, digits, dots and dashes"
            )
        if name == KUBE_SCHEDULER:
            raise BadInput(f"{name} belongs to kube-scheduler; opt pods in with {OPT_IN_KEY}")
        if config.scheduler_names.count(name) > 1:
            raise BadInput(f"lambdag already answers to {name}")


def _check_profile(name: object, written: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
        raise BadInput("a profile's name has up to 63 lower-case letters, digits and dashes")
    if not (isinstance(written, dict) and written.get("tiers")):
        raise BadInput("a profile needs a list of at least one tier, under `tiers`")
    for rank, tier in enumerate(_list_at(written, "tiers")):
        for position, scorer in enumerate(_list_at(tier, "scorers")):
            with errors_at(f"tiers[{rank}].scorers[{position}]"):
                _check_scorer(scorer)
    profile = wire.decode(written, Profile)
    for rank, tier in enumerate(profile.tiers):
        if not any(each.weight for each in tier.scorers):
            raise BadInput(f"tiers[{rank}]: every scorer has weight 0")
    if (
        profile.topology
        and profile.topology.mode == "hard"
        and profile.topology.highest_tier is None
    ):
        raise BadInput("topology: hard mode needs a highestTier")
    if profile.moves_per_pod and not any(tier.packs for tier in profile.tiers):
        packing = (name for name, kind in scorers.BY_NAME.items() if kind.packs)
        raise BadInput(f"movesPerPod: needs a tier made only of: {', '.join(packing)}")


def _list_at(written: Any, key: str) -> list[Any]:
    """Any other shape is left for msgspec to report."""
    value = written.get(key) if isinstance(written, dict) else None
    return value if isinstance(value, list) else []


def _check_scorer(written: Any) -> None:
    if not (isinstance(written, dict) and isinstance(name := written.get("name"), str)):
        raise BadInput("expected a scorer with its name, such as {name: balance}")
    if name not in scorers.BY_NAME:
        raise BadInput(
            f"unknown scorer {name!r}; choose from: {', '.join(sorted(scorers.BY_NAME))}"
        )
    with errors_at(name):
        wire.decode(written, scorers.BY_NAME[name]).check()


def _check_selector(selector: NodeSelector) -> None:
    if not (requirements := selector.term.labels):
        raise BadInput("needs matchLabels or matchExpressions")
    for each in requirements:
        if problem := selectors.requirement_problem(each):
            raise BadInput(f"{each.key} {problem}")


def _check_dimensions(config: Config) -> None:
    uses = Counter(each.name for each in config.dimensions)
    for position, each in enumerate(config.dimensions):
        with errors_at(f"dimensions[{position}]"):
            if uses[each.name] > 1 or each.name in _RESERVED:
                raise BadInput(f"the name {each.name} is taken")
            if not (each.node_label or each.node_annotation):
                raise BadInput(f"{each.name} needs a nodeLabel or a nodeAnnotation")
            for key in filter(None, (each.pod_annotation, each.node_label, each.node_annotation)):
                if problem := selectors.requirement_problem(selectors.Requirement(key, "Exists")):
                    raise BadInput(f"{each.name} {problem}")


def _check_topology(topology: TopologySettings) -> None:
    if topology.preset and topology.labels:
        raise BadInput("give either a preset or labels")
    for key, count in Counter(topology.labels).items():
        problem = selectors.requirement_problem(selectors.Requirement(key, "Exists"))
        if problem or count > 1:
            raise BadInput(f"labels {problem or f'has {key} twice'}")
