"""Which config a command uses when it is given none, and how it says where that came from."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from lambdag import __version__
from lambdag.config.config import Config
from lambdag.config.document import HEADER, config_from_document
from lambdag.model.errors import BadInput


class ReleaseName(NamedTuple):
    """The value of `--scheduler`."""

    namespace: str | None
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class ReleaseConfig(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The config of an installed release. Snapshots store it: add to it, and change nothing."""

    namespace: str = ""  # Empty if it is not known.
    name: str = ""  # Empty for the config that `lambdag snapshot --config` was given.
    document: dict[str, Any] | None = None  # Not yet checked: a newer lambdag may read it.
    version: str = ""  # Of the lambdag that runs there.
    problem: str = ""  # Why there is no document.
    is_confirmed: bool = True  # False if a tenant could have made it.

    def __str__(self) -> str:
        return str(ReleaseName(self.namespace, self.name))

    @classmethod
    def of(cls, config: Config) -> "ReleaseConfig":
        return cls(document=HEADER | msgspec.to_builtins(config))


class ConfigSource(msgspec.Struct, frozen=True):
    """Where a command's config came from. In JSON it is a contract: add to it, change nothing."""

    source: Literal["file", "release", "default"]
    name: str | None  # The file's path, or the ConfigMap's namespace/name.
    message: str
    problem: str | None = None  # Why the defaults stand in for a release's config.


class Choice(NamedTuple):
    """A config, and where it came from."""

    config: Config
    source: ConfigSource


DEFAULTS = ConfigSource("default", None, "The default config was used.")


def given_in(file_name: str) -> ConfigSource:
    return ConfigSource("file", file_name, f"The config in {file_name} was used.")


def choose(
    releases: Sequence[ReleaseConfig], wanted: ReleaseName | None = None, pods_scheduler: str = ""
) -> Choice:
    """The wanted release's config, or else that of the release which serves a pod's scheduler.

    Failing both, it takes the release of the default name, or the first, and names the others.
    """
    if wanted is not None:
        return read(_find(releases, wanted))
    if not releases:
        message = "The default config was used: no release of lambdag was found."
        return Choice(Config(), ConfigSource("default", None, message))

    def rank(release: ReleaseConfig) -> tuple[bool, bool, bool]:
        is_default = release.name == Config().scheduler_name
        return pods_scheduler in _names_of(release), release.is_confirmed, is_default

    best = max(releases, key=rank)
    config, source = read(best)
    others = ", ".join(str(each) for each in releases if each.is_confirmed and each is not best)
    if others and pods_scheduler not in _names_of(best):
        message = f"{source.message} Also installed: {others}; --scheduler chooses."
        source = msgspec.structs.replace(source, message=message)
    return Choice(config, source)


def read(release: ReleaseConfig) -> Choice:
    """Its config, or the defaults if that cannot be used."""
    problem = release.problem
    try:
        config = None if release.document is None else config_from_document(release.document)
    except BadInput as error:
        config, problem = None, f"it is not valid: {error}"
        if release.version not in ("", __version__):
            problem += f"; it is for lambdag {release.version}, and this is {__version__}"
    if config is None:
        whose = f"the ConfigMap {release}" if release.name else "the snapshot's"
        message = f"The default config was used in place of {whose}: {problem}."
        return Choice(Config(), ConfigSource("default", None, message, problem))
    if not release.name:
        message = "The config that `lambdag snapshot --config` was given was used."
        return Choice(config, ConfigSource("file", None, message))
    message = f"The installed release's config was used, from the ConfigMap {release}."
    return Choice(config, ConfigSource("release", str(release), message))


def _find(releases: Sequence[ReleaseConfig], wanted: ReleaseName) -> ReleaseConfig:
    alike = [
        each
        for each in releases
        if each.name == wanted.name and wanted.namespace in (None, each.namespace)
    ]
    if not alike:
        known = ", ".join(str(each) for each in releases if each.name)
        raise BadInput(
            f"--scheduler: no ConfigMap of a release {wanted} was found"
            + (known and f"; choose from: {known}")
        )
    return max(alike, key=lambda each: each.is_confirmed)


def _names_of(release: ReleaseConfig) -> tuple[str, ...]:
    """The scheduler names that it answers to, as far as can be told."""
    config, source = read(release)
    return (Config(release.name) if source.problem else config).scheduler_names
