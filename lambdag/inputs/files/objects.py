"""Collects the Kubernetes objects that a set of files holds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from lambdag.config.config import API_VERSION
from lambdag.inputs.files import documents, kinds
from lambdag.inputs.files.overlay import overlaid
from lambdag.inputs.progress import Progress
from lambdag.model import catalog
from lambdag.model.api import fields, wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.pods import daemons

T = TypeVar("T", bound=wire.Object)
# Custom kinds that share their name with another kind, as two projects' PodGroups do.
_NAMESAKES = {
    (kind.group, kind.name)
    for kind in catalog.ALL
    if kind.is_custom and sum(name == kind.name for _, name in kinds.WIRE_TYPES) > 1
}
_GROUP_OF_KIND = {kind: group for group, kind in kinds.WIRE_TYPES}
_KIND_BY_LOWER_CASE = {kind.lower(): kind for kind in _GROUP_OF_KIND}
_LISTS = {"List", *(f"{kind}List" for kind in _GROUP_OF_KIND)}


class Manifests:
    """The objects in input order, each with its place: the file, kind and name for errors."""

    def __init__(self, paths: Sequence[Path], progress: Progress) -> None:
        self._found: dict[str, tuple[str, wire.Object]] = {}
        # Of those from a snapshot. What their controllers have not done is not made up for them.
        self.saved_uids: set[str] = set()
        self.skipped: Counter[str] = Counter()
        self.unknown_fields: dict[str, None] = {}
        for path in documents.list_files(paths):
            source, self._wire_types = documents.source_name(path), kinds.WIRE_TYPES
            with errors_at(source):
                for document in documents.read_documents(path):
                    for manifest in _manifests(document):
                        self._add(manifest, source)
                        progress("Reading objects", len(self._found), None)

    def of(self, wire_type: type[T], kind: str = "") -> Iterator[tuple[str, T]]:
        for title, (source, found) in self._found.items():
            if isinstance(found, wire_type) and title.startswith(kind):
                yield f"{source}: {title}", found

    def add_made(self, job: kinds.Workload, place: str) -> None:
        """Adds a Job that a controller would create."""
        self._found.setdefault(f"Job {job.metadata.key}", (place, job))

    def _add(self, manifest: dict[str, Any], source: str) -> None:
        kind, version = manifest["kind"], manifest.get("apiVersion")
        if not isinstance(version, str | None):
            raise BadInput(f"{_describe(manifest)}: apiVersion: expected text, such as v1")
        meant = _KIND_BY_LOWER_CASE.get(kind.strip(" .").lower(), kind)
        group = version.rpartition("/")[0] if version else _GROUP_OF_KIND.get(meant, "")
        if meant != kind and (group, meant) in kinds.WIRE_TYPES:
            raise BadInput(f"{_describe(manifest)}: kind: write {meant}, not {kind!r}")
        if (wire_type := self._wire_types.get((group, kind))) is None:
            self.skipped[f"{kind} of {version}" if kind in _GROUP_OF_KIND else kind] += 1
            return
        with errors_at(_describe(manifest)):
            found = _decode(manifest, wire_type)
            if isinstance(found, kinds.SnapshotHeader):
                if version != API_VERSION:
                    raise BadInput(f"apiVersion: this lambdag reads only {API_VERSION}")
                self._wire_types = kinds.WIRE_TYPES | kinds.WIRE_TYPES_IN_A_SNAPSHOT
            metadata = found.metadata
            if self._wire_types is not kinds.WIRE_TYPES and metadata.uid:
                self.saved_uids.add(metadata.uid)
            if not metadata.name:
                if not metadata.generate_name:
                    raise BadInput("metadata.name: missing")
                metadata.name = f"{metadata.generate_name}generated-{len(self._found)}"
            if isinstance(found, kinds.CLUSTER_SCOPED):
                metadata.namespace = ""
            else:
                metadata.namespace = metadata.namespace or "default"
            is_namesake = (group, kind) in _NAMESAKES
            title = f"{kind}{f'.{group}' if is_namesake else ''} {metadata.key}"
            if not is_namesake:
                self._note_unknown_fields(manifest, found)
            # Overlapping dumps may differ in nothing that matters.
            metadata.resource_version = ""
            first_source, first = self._found.setdefault(title, (source, found))
            if first is not found and first != found:
                if (merged := overlaid(first, found)) is None:
                    raise BadInput(f"defined twice, with different content; also in {first_source}")
                self._found[title] = source, merged

    def _note_unknown_fields(self, manifest: dict[str, Any], found: wire.Object) -> None:
        ignored = fields.unknown_in(manifest["kind"], manifest)
        if isinstance(found, wire.Pod):
            found.spec.unknown_constraints, others = fields.unknown_in_pod(manifest)
            ignored = [] if found.spec.node_name else others
        elif isinstance(found, kinds.Workload | daemons.WireDaemonSet):
            unknown = fields.unknown_in_pod((manifest.get("spec") or {}).get("template") or {})
            found.spec.template.spec.unknown_constraints = unknown.constraints
            ignored += unknown.others
        elif isinstance(found, kinds.JobSet):
            written = filter(None, (manifest.get("spec") or {}).get("replicatedJobs") or ())
            for job, source in zip(found.spec.replicated_jobs, written, strict=True):
                unknown = fields.unknown_in_pod(source["template"]["spec"]["template"])
                job.template.spec.template.spec.unknown_constraints = unknown.constraints
                ignored += unknown.others
        self.unknown_fields |= dict.fromkeys(ignored)


def _manifests(document: Any, defaults: dict[str, Any] | None = None) -> Iterator[dict[str, Any]]:
    if isinstance(document, list):
        for item in filter(None, document):
            yield from _manifests(item, defaults)
        return
    if not isinstance(document, dict):
        raise BadInput(f"expected a Kubernetes object, found {str(document)[:60]!r}")
    if not document:
        return
    manifest = defaults | document if defaults else document
    kind = manifest.get("kind")
    if not isinstance(kind, str) or not kind:
        keys = ", ".join(list(document)[:5])
        raise BadInput(f"{_describe(manifest)}: kind: missing, among the keys {keys}")
    if kind in _LISTS:
        # The items of a PodList straight from the API do not repeat their kind.
        shared = {"kind": kind.removesuffix("List"), "apiVersion": manifest.get("apiVersion")}
        yield from _manifests(manifest.get("items") or [], shared if shared["kind"] else None)
    else:
        yield manifest


def _decode(manifest: dict[str, Any], wire_type: type[T]) -> T:
    try:
        return wire.decode(manifest, wire_type)
    except BadInput:
        # Only now, because a dump has few nulls and the copy is slow.
        return wire.decode(wire.without_nulls(manifest), wire_type)


def _describe(manifest: dict[str, Any]) -> str:
    kind, metadata = manifest.get("kind") or "object", manifest.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        return f"unnamed {kind}"
    namespace = metadata.get("namespace")
    return f"{kind} {namespace}/{metadata['name']}" if namespace else f"{kind} {metadata['name']}"
