"""Finds the journal of the installed release, with whatever rights the user has."""

from lambdag.inputs.live import releases
from lambdag.kube import journal, rbac
from lambdag.kube.client.api import Api
from lambdag.model.errors import BadInput, LambdagError

_JOURNALS = ",".join(map("=".join, journal.LABELS.items()))


class NotEnabled(LambdagError):
    """There is no journal."""


async def find_journal(
    api: Api, namespace: str | None, name: str | None, context_namespace: str
) -> journal.Address:
    """A journal that exists, and that this account may use. The flags narrow the search."""
    candidates = await _journals(api, namespace, name) or [
        journal.Address(each.namespace, each.name)
        for each in await releases.find_releases(api, namespace, name, context_namespace)
    ]
    usable, forbidden = [], []
    for each in candidates:
        if lacks := await rbac.missing(api, rbac.to_keep_journal(each.namespace, each.name)):
            forbidden.append(lacks)
        elif await journal.read(api, each) is not None:
            usable.append(each)
    if len(usable) > 1:
        raise BadInput(
            f"several schedulers take plans: {', '.join(map(str, usable))};"
            " choose with --namespace and --scheduler"
        )
    if usable:
        return usable[0]
    hint = "" if namespace else ", or name lambdag's namespace with --namespace"
    if forbidden:
        raise LambdagError(
            f"forbidden: this account needs the right to {forbidden[0]};"
            f" enable rebalancing and have the Role {candidates[0].name} bound to it{hint}"
        )
    raise NotEnabled(
        f"rebalancing is not enabled: there is no ConfigMap {' or '.join(map(str, candidates))};"
        f" set the chart's rebalance.enabled or apply manifests/optional/rebalance.yaml{hint}"
    )


async def _journals(api: Api, namespace: str | None, name: str | None) -> list[journal.Address]:
    """Those that the account may list. An operator that runs without the chart has one too."""
    found = (
        journal.Address(each.metadata.namespace, each.metadata.name.removesuffix(journal.SUFFIX))
        for each in await releases.labelled(api, releases.CONFIG_MAPS, _JOURNALS)
    )
    return sorted(
        each
        for each in found
        if namespace in (None, each.namespace) and name in (None, each.scheduler_name)
    )
