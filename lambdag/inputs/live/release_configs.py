"""Reads the configs of the installed releases from their ConfigMaps."""

from lambdag.config.choice import ReleaseConfig, ReleaseName
from lambdag.config.document import only_document
from lambdag.inputs.files import documents
from lambdag.inputs.live import releases
from lambdag.inputs.live.releases import Forbidden, Release
from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.rbac import Right
from lambdag.model.errors import BadInput

_FILE = "config.yaml"
_VERSION_KEY = "app.kubernetes.io/version"


def rights_to_read(name: str = releases.DEFAULT_NAME) -> list[Right]:
    """The least that will do for the release of this name, wherever it is."""
    return [each._replace(name=name) for each in (releases.CONFIG_MAPS, releases.BINDINGS)]


async def read_configs(
    api: Api, target: credentials.KubeConfig, wanted: ReleaseName | None
) -> list[ReleaseConfig]:
    """One for each release, with the cause if it cannot be read. No such cause stops a command."""
    namespace, name = wanted or (None, None)
    own, any_name = credentials.own_namespace(target), name or releases.DEFAULT_NAME
    found: list[ReleaseConfig] = []
    why_unseen = ""
    try:
        for release in await releases.find_releases(api, namespace, name, own):
            try:
                found += await _read(api, release)
            except Forbidden as error:
                if release.is_guess:
                    why_unseen = str(Forbidden(*rights_to_read(any_name)))
                else:
                    found.append(_unread(release, str(error)))
    except ApiError as error:
        found, why_unseen = [], str(error)
    if why_unseen and not found:
        return [ReleaseConfig(namespace or "", any_name, problem=why_unseen)]
    return found


async def _read(api: Api, release: Release) -> list[ReleaseConfig]:
    """Empty if it has no ConfigMap, as with `mode: standby-only`."""
    namespace, name = release.namespace, release.name
    right = releases.CONFIG_MAPS._replace(namespace=namespace, name=name)
    if (found := await releases.named(api, right)) is None:
        return []
    if release.doubt:
        problem = f"anyone could have made it, and {release.doubt}"
        return [_unread(release, f"{problem}; --scheduler {namespace}/{name} uses it all the same")]
    try:
        document = only_document(documents.parse(found.data.get(_FILE, "").encode()))
    except BadInput as error:
        return [_unread(release, f"{_FILE}: {error}")]
    return [ReleaseConfig(namespace, name, document, found.metadata.labels.get(_VERSION_KEY, ""))]


def _unread(release: Release, problem: str) -> ReleaseConfig:
    is_confirmed = not release.doubt
    return ReleaseConfig(
        release.namespace, release.name, problem=problem, is_confirmed=is_confirmed
    )
