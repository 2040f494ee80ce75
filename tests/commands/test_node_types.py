"""Node-type files, as people and spreadsheets save them."""

import dataclasses

import pytest

from lambdag.inputs.prices.node_type_file import load_node_types
from lambdag.model.errors import BadInput
from lambdag.sandbox.manifests import node
from tests.helpers import EXAMPLES, GPU

CLEAN = "type,cpu,memory,nvidia.com/gpu,monthly price\nbig,7.5,64Gi,2,1460.5\n"
BIG = {"cpu": 7500, "memory": 64 * 2**30, GPU: 2}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CLEAN),
        ("t.csv", CLEAN.encode("utf-8-sig")),
        ("t.txt", CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16")),
        (
            "t.csv",
            CLEAN + "big,7500m,65536Mi,2,1460.50\nTotal,15,,4,2921\n\nFrom the March offer\n",
        ),
        (
            "t.csv",
            "Offer;\n;\nInstance Type;vCPUs;Memory (GiB);NVIDIA.com/GPU;Price\n"
            "big;7,5;64;2;1.460,50 €\n",
        ),
        ("t.csv", 'Price,name,RAM MiB,cores,nvidia.com/gpu\n"$1,460.50",big,"65,536",7.5,2.0\n'),
        ("t.csv", CLEAN.replace("64Gi", "64 GiB")),
        (
            "t.csv",
            "Machine type,CPU cores,Mem,NVIDIA GPUs,x.io/y,max,Monthly cost\n"
            "big,7.5 vCPUs,64Gi,2,-,N/A,1460.5\n",
        ),
        ("t.csv", "type,cpu,ram,nvidia.com/gpu,price,monthly cost\nbig,7.5,64Gi,2,1460.5,2921\n"),
        (
            "t.yaml",
            "[{type: big, cpu: 7.5, memory: 64Gi, nvidia.com/gpu: 2, monthlyPrice: 1460.5}]",
        ),
        (
            "t.txt",
            "[{name: big, cpu: 7.5, memory: 64Gi, resources: {nvidia.com/gpu: 2}, price: 1460.5}]",
        ),
        (
            "t",
            "nodeTypes:\n- name: big\n  cpu: 7.5\n  memory: 64Gi\n  zones:\n"
            "  price: 1460.5\n  resources: {nvidia.com/gpu: 2}",
        ),
    ],
)
def test_the_same_type_however_it_is_saved(write, name, text):
    (found,) = load_node_types(write(text, name)).types
    assert (found.name, found.allocatable, found.price) == ("big", BIG, 1460.5)


def test_the_examples_agree():
    table, document = (
        load_node_types(EXAMPLES / "capacity" / f"node-types.{end}") for end in ("csv", "yaml")
    )
    assert table.currency == document.currency == "$"
    for first, second in zip(table.types, document.types, strict=True):
        assert dataclasses.replace(first, place=second.place) == second
    assert second.zones and second.labels and second.taints and second.maximum == 2


def test_a_node_manifest_stands_for_its_type(write):
    labels = {"kubernetes.io/hostname": "n", "node.kubernetes.io/instance-type": "big"}
    manifest = node("n", {"cpu": 7.5, "memory": "64Gi", GPU: 2}, labels)
    (found,) = load_node_types(write([manifest], "t.yaml")).types
    assert (found.name, found.allocatable.items() >= BIG.items()) == ("big", True)


def test_a_gigabyte_is_not_a_gibibyte(write):
    (found,) = load_node_types(write("type,cpu,memory (GB)\na,1,64\n", "t.csv")).types
    assert found.allocatable["memory"] == 64 * 10**9


def test_other_columns_are_named(write):
    found = load_node_types(write("type,cpu,memory,Cost,note\na,1,4Gi,3,x\n", "t.csv"))
    assert (found.unused_columns, found.types[0].price) == (["Cost", "note"], None)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "a,4,16Gi\n", "no header row"),
        ("t.csv", "type,cpu,memory\n", "no node types"),
        ("t.csv", "type,cpu,memory\na,4,64\n", "line 2: memory: 64 is only 64 bytes"),
        ("t.csv", "type,cpu,memory\na,4,65536\n", "line 2: .*write the unit"),
        ("t.csv", "type,cpu,memory\na,4,64 gigs\n", "line 2: memory: .*not a quantity"),
        ("t.csv", "type,cpu,memory\na,four,64Gi\n", "line 2: cpu: expected a number"),
        ("t.csv", "type,cpu,memory\na,-4,64Gi\n", "line 2: cpu: -4 is negative"),
        ("t.csv", "type,cpu,memory\na,4Gi,64Gi\n", "line 2: cpu: 4Gi is no number of cores"),
        ("t.csv", "type,cpu,memory\na,4,\n", "line 2: memory: missing"),
        ("t.csv", "type,cpu,memory\n,4,4Gi\n", "line 2: the type has no name"),
        ("t.csv", "type,cpu,memory\na b,4,4Gi\n", "line 2: name: .*'a b'"),
        ("t.csv", "type,cpu,memory\na,4,4Gi\na,8,4Gi\n", "line 3: a is also the name at line 2"),
        ("t.csv", "type,cpu,cores,memory\na,4,2,4Gi\n", "two columns give the cpu"),
        ("t.csv", "type,cpu,memory,TPUs\na,4,4Gi,1\n", "name the column 'TPUs' after its resource"),
        ("t.csv", "type,cpu,memory,x.io/y\na,4,4Gi,0.5\n", "line 2: x.io/y: expected a whole"),
        ("t.csv", "type;cpu;memory\na;3.920;4Gi\n", "line 2: 3.920 can be read two ways"),
        ("t.csv", "type,cpu,memory\na,3,9,4Gi\n", "line 2: more cells"),
        ("t.csv", "Per hour\ntype,price\na,1\n", "line 3: name the column hourly price"),
        ("t.csv", "type,price (USD/h)\na,1\n", "name the column hourly price"),
        ("t.csv", "type,price\na,$1\nb,1 EUR\n", "mixes the currencies"),
        ("t.csv", "type,max\na,1.5\n", "line 2: max: expected a whole number"),
        ("t.csv", "type,labels\na,spot\n", "line 2: labels: expected key=value"),
        ("t.csv", "type,taints\na,gpu=true\n", "line 2: taints: expected key=value:Effect"),
        ("t.csv", "type,taints\na,gpu:Never\n", "line 2: taints: 'Never' is not one of"),
        ("t.yaml", "types: []", "the keys are currency, per, nodeTypes"),
        ("t.yaml", "[{name: a, tpu: 1}]", r"nodeTypes\[0\]: .*the keys are name, cpu"),
        ("t.yaml", "[{name: a, cpu: 4, memory: 64}]", "write the unit"),
        ("t.yaml", "[{name: a, cpu: 4, memory: 4Gi, resources: {tpu: 1}}]", "full name"),
        ("t.yaml", "[{name: a, price: 1, hourlyPrice: 1}]", "only one of"),
        ("t.yaml", "{kind: Pod, metadata: {name: a}}", "object 1: it is no Node"),
        ("t.yaml", "{kind: Node, metadata: {name: a, uid: a}}", "pass it as a PATH"),
        ("t.yaml", "[{name: a, price: -1}]", "price: a price must be from 0"),
        ("t.yaml", "[{name: a, max: -1}]", "max: Expected `int` >= 0"),
        ("t.yaml", "[{name: a, labels: {kubernetes.io/hostname: a}}]", "leave out"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(write, name, text, cause):
    with pytest.raises(BadInput, match=f"{name}: .*{cause}"):
        load_node_types(write(text, name))
