import codecs
import json

import pytest
import yaml

from lambdag.inputs.files import limits
from lambdag.inputs.files.yaml_stream import read_yaml
from lambdag.inputs.from_files import read_files
from lambdag.model.errors import BadInput
from lambdag.sandbox.manifests import node, pod

NODE, POD = node("n", {"cpu": 4}), pod("p", {"cpu": "250m"})
LIST = {"apiVersion": "v1", "items": [NODE, POD], "kind": "List"}
YAML, JSON = yaml.safe_dump_all([NODE, POD]), json.dumps(LIST, indent=4)


def raw_list(manifest):
    item = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind")}
    return {"apiVersion": "v1", "items": [item], "kind": manifest["kind"] + "List"}


FORMS = {
    "documents": YAML,
    "yaml list": yaml.safe_dump(LIST),
    "json list": JSON,
    "json array": json.dumps([NODE, POD]),
    "json values in a row": f"{json.dumps(NODE)}\n{json.dumps(POD)}\n",
    "json documents": f"{json.dumps(NODE)}\n---\n{json.dumps(POD)}",
    "flow yaml": yaml.safe_dump(LIST, default_flow_style=True),
    "raw api lists": yaml.safe_dump_all([raw_list(NODE), raw_list(POD)]),
    "list in a list": json.dumps({"kind": "List", "items": [LIST]}),
    "empty documents": f"---\n# nothing\n---\n{YAML}---\n{{}}\n---\nkind: List\nitems:\n---\n",
    "bom": codecs.BOM_UTF8 + YAML.encode(),
    "bom json": codecs.BOM_UTF8 + JSON.encode(),
    "bom in each part": YAML.replace("---\n", "---\n\ufeff"),
    "crlf": YAML.replace("\n", "\r\n"),
    "utf-16": YAML.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 json": JSON.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + YAML.encode("utf-16-be"),
    "utf-16 without a bom": YAML.encode("utf-16-le"),
    "nulls": YAML.replace("  name: p\n", "  name: p\n  labels:\n  creationTimestamp: null\n"),
    "bare timestamp": YAML.replace(
        "name: p\n", "name: p\n  creationTimestamp: 2026-01-01T00:00:00Z\n"
    ),
    "a repeated inner key": YAML.replace("name: p\n", "name: first\n  name: p\n"),
    "a kind that only sounds like a list": f"{YAML}---\nkind: AllowList\nitems: [a, {{kind: Pod}}]",
    "a number as quantity": YAML.replace("250m", "0.25"),
    "the same objects twice": f"{YAML}---\n{YAML}",
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_have_them(read, form):
    snapshot = read(FORMS[form])
    assert [(n.name, dict(n.allocatable)["cpu"]) for n in snapshot.nodes] == [("n", 4000)]
    assert [(p.key, dict(p.requests)["cpu"]) for p in snapshot.pods] == [("default/p", 250)]


def test_nulls_mean_what_they_mean_to_the_api_server(read):
    manifest = pod("p", {}, volumes=[{"emptyDir": {}, "persistentVolumeClaim": None}])
    manifest["spec"]["containers"][0]["resources"] = {
        "requests": {"cpu": None},
        "limits": {"cpu": 1},
    }
    (found,) = read([manifest]).pods
    assert (found.requests, found.unsupported) == ((("pods", 1),), None)

    manifest["spec"]["nodeSelector"] = {"role": None}
    snapshot = read([manifest, node("n", {}, {"role": None})])
    assert snapshot.pods[0].requests == found.requests
    assert [each.values for each in snapshot.pods[0].constraints.selector] == [("",)]
    assert snapshot.nodes[0].labels["role"] == ""


def test_other_kinds_are_counted_and_skipped(read):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": 5}}
    snapshot = read([secret, secret, NODE | {"apiVersion": "longhorn.io/v1"}])
    assert (snapshot.nodes, snapshot.unused_kinds) == (
        [],
        {"Secret": 2, "Node of longhorn.io/v1": 1},
    )


def test_a_folder_is_read_in_order_of_name_with_its_subfolders(write, tmp_path):
    write([pod("second", {})], "b/pods.YML")
    write(json.dumps(pod("first", {})), "a.json")
    write("not: [yaml", "notes.txt")
    write("not: [yaml", ".git/x.yaml")
    assert [each.name for each in read_files([tmp_path]).pods] == ["first", "second"]


def test_anchors_merges_and_scalars_read_as_in_pyyaml():
    text = """
base: &base {a: 1, list: &list [yes, "yes", ~, 0x10, 1.5, 1e3, '', !!str 5, !!int '6']}
more: &more {a: 2, b: &word text}
merged: {b: own, <<: [*base, *more]}
again: [*list, *word]
block: |
  two
  lines
"""
    assert list(read_yaml(text.encode())) == [yaml.safe_load(text)]


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))

BROKEN = {
    "quantity": (
        YAML.replace("250m", "2 cores"),
        "Pod default/p: spec.containers[0].resources.requests.cpu: '2 cores' is not a quantity",
    ),
    "node quantity": (YAML.replace("'4'", "4K"), "Node n: status.allocatable.cpu: '4K'"),
    "type": (
        [pod("p", {}, priority="high")],
        "Pod default/p: spec.priority: Expected `int | null`, got `str`",
    ),
    "unquoted label": (
        [pod("p", {}, nodeSelector={"a": "b", "gpu": True})],
        "spec.nodeSelector.gpu: Expected `str`, got `bool`; put it in quotes",
    ),
    "no name": ([POD | {"metadata": {}}], "unnamed Pod: metadata.name: missing"),
    "no kind": ("metadata: {name: p}", "object p: kind: missing"),
    "misspelt kind": ([POD | {"kind": "pod"}], "kind: write Pod, not 'pod'"),
    "no containers": ([POD | {"spec": {}}], "Pod default/p: spec.containers: missing"),
    "conflict": ([POD, pod("p", {"cpu": 1})], "Pod default/p: defined twice"),
    "joined without dashes": (YAML.replace("---\n", ""), "apiVersion appears twice; put a line"),
    "syntax": ("kind: Pod\nspec: [\n  a: b: c", "line 3: invalid YAML"),
    "truncated json": (JSON[:-30], "invalid JSON"),
    "template": (
        "kind: Pod\nmetadata:\n  name: {{ .Values.name }}\n",
        "line 3: a key must be text",
    ),
    "prose": ("No resources found", "expected a Kubernetes object"),
    "latin-1": ("kind: caf\xe9\n".encode("latin-1"), "not UTF-8"),
    "latin-1 json": ('{"kind": "caf\xe9"}'.encode("latin-1"), "invalid JSON"),
    "binary": (bytes(64), "not a text file"),
    "cut utf-16": (YAML.encode("utf-16")[:-1], "broken utf-16"),
    "alias bomb": (ALIAS_BOMB, "aliases expand past the limit"),
    "alias tower": (ALIAS_TOWER, limits.TOO_DEEP),
    "alias cycle": ("a: &a [*a]", "no finished anchor"),
    "deep yaml": ("a: " + "[" * 100_000, limits.TOO_DEEP),
    "deep json": ('{"a":' * 100_000, limits.TOO_DEEP),
    "json just too deep": ('{"a":' * 101 + "1" + "}" * 101, limits.TOO_DEEP),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_is_named_with_the_cause(write, case):
    content, cause = BROKEN[case]
    path = write(content)
    with pytest.raises(BadInput) as raised:
        read_files([path])
    assert str(raised.value).startswith(f"{path}: ")
    assert cause in str(raised.value)


def test_an_oversized_file_is_refused_unread(write):
    path = write("")
    with path.open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit of 8 GiB"):
        read_files([path])


def test_missing_files_and_empty_folders_are_errors(tmp_path):
    with pytest.raises(BadInput, match=r"absent\.yaml: No such file"):
        read_files([tmp_path / "absent.yaml"])
    with pytest.raises(BadInput, match="the folder has no"):
        read_files([tmp_path])
