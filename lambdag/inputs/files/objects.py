"""Collects the Kubernetes objects that a set of files holds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lambdag.config.config import API_VERSION
from lambdag.inputs.files import documents, kinds, templates
from lambdag.inputs.files.overlay import overlaid, overlaid_node
from lambdag.inputs.files.pod_parts import PodParts
from lambdag.inputs.jobs.workload import Workload
from lambdag.inputs.progress import Progress
from lambdag.inputs.skipped import Reason, Skipped
from lambdag.model.api import fields, wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import NEWEST_RELEASE, Server, release_of
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.gangs.sources.native import WORKLOADS
from lambdag.model.pods import daemons

T = TypeVar("T", bound=wire.Object)
# Kueue has a Workload too, so that kind must state its apiVersion.
_GROUP_OF_KIND = {kind.name: kind.group for kind in kinds.IN_FILES if kind is not WORKLOADS}
_GROUP_COUNTS = Counter(name for _, name in kinds.BY_NAME)
_KIND_BY_LOWER_CASE = {kind.lower(): kind for kind in _GROUP_OF_KIND}
_LISTS = {"List", *(f"{kind}List" for kind in _GROUP_OF_KIND)}

_WORKLOAD_LIST = f"{WORKLOADS.name}List", WORKLOADS.api_version


class Entry(NamedTuple):
    """An object of the input."""

    source: str
    kind: ObjectKind[Any]
    found: wire.Object

    @property
    def place(self) -> str:
        """The file, kind and name, for errors."""
        return f"{self.source}: {self.kind.name}{_suffix(self.kind)} {self.found.metadata.key}"

    def skipped(self, reason: Reason, message: str) -> Skipped:
        kind = self.kind
        return Skipped(kind.api_version, kind.name, self.found.metadata.key, reason, message)


class Manifests:
    """The objects in input order."""

    def __init__(self, paths: Sequence[Path], progress: Progress) -> None:
        self.entries: dict[tuple[ObjectKind[Any], str], Entry] = {}
        self._by_kind: defaultdict[ObjectKind[Any], dict[str, wire.Object]] = defaultdict(dict)
        # Of those from a snapshot. What their controllers have not done is not made up for them.
        self.saved_uids: set[str] = set()
        self.unused_kinds: Counter[str] = Counter()
        self.skipped: list[Skipped] = []
        self.unreadable: dict[tuple[ObjectKind[Any], str], str] = {}  # With the cause.
        self.unknown_fields: dict[str, None] = {}
        self.unsupported_fields: dict[str, None] = {}
        # Hand-written ones, each also as it was written. A dump may yet follow.
        self._written_nodes: list[tuple[Entry, dict[str, Any]]] = []
        self._pod_parts = PodParts()
        for path in documents.list_files(paths):
            source, self._is_snapshot = documents.source_name(path), False
            with errors_at(source):
                for document in documents.read_documents(path):
                    for manifest in _manifests(document):
                        self._add(manifest, source)
                        progress("Reading objects", len(self.entries), None)
        self._apply_written_nodes()

    def of(self, wire_type: type[T]) -> Iterator[tuple[str, T]]:
        """Each with its place."""
        for entry in self.entries.values():
            if isinstance(entry.found, wire_type):
                yield entry.place, entry.found

    def by_key(self, kind: ObjectKind[Any]) -> Mapping[str, wire.Object]:
        return self._by_kind[kind]

    def server(self) -> Server:
        """What a snapshot has recorded, or else the release of the newest kubelet, if any says."""
        for place, header in self.of(kinds.SnapshotHeader):
            with errors_at(place):
                return header.server.read()
        kubelets = (node.status.node_info.kubelet_version for _, node in self.of(wire.Node))
        return Server(max(filter(None, map(release_of, kubelets)), default=NEWEST_RELEASE))

    def _add(self, manifest: dict[str, Any], source: str) -> None:
        name, stated = manifest["kind"], manifest.get("apiVersion")
        if not isinstance(stated, str | None):
            raise BadInput(f"{_describe(manifest)}: apiVersion: expected text, such as v1")
        meant = _KIND_BY_LOWER_CASE.get(name.strip(" .").lower(), name)
        group, _, version = (stated or f"{_GROUP_OF_KIND.get(meant, '')}/").rpartition("/")
        if (kind := kinds.kind_of(group, meant, version)) is None:
            is_ambiguous = name in _GROUP_OF_KIND or (name == WORKLOADS.name and stated)
            self.unused_kinds[f"{name} of {stated}" if is_ambiguous else name] += 1
            if templates.has_pod_template(manifest):
                self._skip(manifest, "Unsupported", "lambdag does not know this kind")
            return
        with errors_at(_describe(manifest, _suffix(kind))):
            is_job, found = kind in kinds.JOB_KIND_OF, None
            try:
                if meant != name:
                    raise BadInput(f"kind: write {meant}, not {name!r}")
                reshape = kind.other_versions.get(version)
                found = self._read(reshape(manifest) if reshape else manifest, kind)
                if kind is kinds.NODES:
                    self._keep_node(Entry(source, kind, found), manifest)
                else:
                    self._keep(Entry(source, kind, found))
            except BadInput as error:
                # As in a cluster, a PodGroup that cannot be parsed affects only its gang.
                if not (is_job or (kind.unreadable and meant == name and found is None)):
                    raise
                if kind.unreadable and (kind, key := _key_of(manifest)) not in self.entries:
                    self.unreadable[kind, key] = str(error)
                else:
                    self._skip(manifest, "Invalid", str(error))

    def _read(self, manifest: dict[str, Any], kind: ObjectKind[Any]) -> wire.Object:
        wire_type = None if self._is_snapshot else kinds.MAKING_PODS.get(kind)
        found = wire.decode_despite_nulls(manifest, wire_type or kind.wire_type)
        if isinstance(found, kinds.SnapshotHeader):
            if manifest.get("apiVersion") != API_VERSION:
                raise BadInput(f"apiVersion: this lambdag reads only {API_VERSION}")
            self._is_snapshot = True
        metadata = found.metadata
        if self._is_snapshot and metadata.uid:
            self.saved_uids.add(metadata.uid)
        if not metadata.name:
            if not metadata.generate_name:
                raise BadInput("metadata.name: missing")
            metadata.name = f"{metadata.generate_name}generated-{len(self.entries)}"
        metadata.namespace = (metadata.namespace or "default") if kind.namespaced else ""
        # Overlapping dumps may differ in nothing that matters.
        metadata.resource_version = ""
        ignored = [] if kind.is_custom else fields.unknown_in(kind.name, manifest)
        if isinstance(found, wire.Pod):
            found.spec.unknown_constraints, others = fields.unknown_in_pod(manifest)
            ignored = [] if found.spec.node_name else others
            self._pod_parts.share(found)
        elif isinstance(found, Workload | daemons.WireDaemonSet) or kinds.makes_pods(kind, found):
            ignored += templates.mark_unknown_constraints(found, manifest)
        self.unknown_fields |= dict.fromkeys(ignored)
        self.unsupported_fields |= dict.fromkeys(
            fields.mark_unsupported(kind.name, found, manifest)
        )
        return found

    def _keep(self, entry: Entry) -> None:
        kind, found, key = entry.kind, entry.found, entry.found.metadata.key
        first = self.entries.setdefault((kind, key), entry)
        if first is not entry and first.found != found:
            if (merged := overlaid(first.found, found, is_job=kind in kinds.JOB_KIND_OF)) is None:
                raise BadInput(f"defined twice, with different content; also in {first.source}")
            first = entry._replace(found=merged)
        self._store(first)
        if (cause := self.unreadable.pop((kind, key), None)) is not None:  # Of an earlier copy.
            self.skipped.append(entry.skipped("Invalid", cause))

    def _keep_node(self, entry: Entry, manifest: dict[str, Any]) -> None:
        """A node has the place of its dumped copy, since the order of the nodes breaks ties."""
        metadata = entry.found.metadata
        first = self.entries.get((entry.kind, metadata.key))
        if not metadata.uid:
            self._written_nodes.append((entry, manifest))
            self._store(first or entry)
            return
        if first is not None and not first.found.metadata.uid:
            del self.entries[entry.kind, metadata.key]
        self._keep(entry)

    def _apply_written_nodes(self) -> None:
        """Each applies over its dumped copy, in input order. With none, the copies must agree."""
        for entry, written in self._written_nodes:
            applied, key = entry.found, entry.found.metadata.key
            stored = self._by_kind[kinds.NODES][key]
            if isinstance(stored, wire.Node) and stored.metadata.uid:
                assert isinstance(applied, wire.Node)
                self._store(entry._replace(found=overlaid_node(stored, applied, written)))
            else:
                with errors_at(entry.place):
                    self._keep(entry)

    def _store(self, entry: Entry) -> None:
        key = entry.found.metadata.key
        self.entries[entry.kind, key], self._by_kind[entry.kind][key] = entry, entry.found

    def _skip(self, manifest: dict[str, Any], reason: Reason, message: str) -> None:
        version = manifest.get("apiVersion") or ""
        self.skipped.append(Skipped(version, manifest["kind"], _key_of(manifest), reason, message))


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
    if kind in _LISTS or (kind, manifest.get("apiVersion")) == _WORKLOAD_LIST:
        # The items of a PodList straight from the API do not repeat their kind.
        shared = {"kind": kind.removesuffix("List"), "apiVersion": manifest.get("apiVersion")}
        yield from _manifests(manifest.get("items") or [], shared if shared["kind"] else None)
    else:
        yield manifest


def _key_of(manifest: dict[str, Any]) -> str:
    """For an object that may be malformed."""
    metadata = stated if isinstance(stated := manifest.get("metadata"), dict) else {}
    name = metadata.get("name") or metadata.get("generateName") or "unnamed"
    return f"{metadata.get('namespace') or 'default'!s:.63}/{name!s:.253}"


def _suffix(kind: ObjectKind[Any]) -> str:
    """Its API group, if other projects have a kind of that name."""
    return f".{kind.group}" if kind.is_custom and _GROUP_COUNTS[kind.name] > 1 else ""


def _describe(manifest: dict[str, Any], suffix: str = "") -> str:
    kind, metadata = f"{manifest.get('kind') or 'object'}{suffix}", manifest.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        return f"unnamed {kind}"
    namespace = metadata.get("namespace")
    return f"{kind} {namespace}/{metadata['name']}" if namespace else f"{kind} {metadata['name']}"
