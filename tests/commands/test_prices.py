"""Price files, as people and spreadsheets save them."""

import pytest

from lambdag.inputs.prices.price_file import load_prices
from lambdag.model.errors import BadInput
from tests.helpers import EXAMPLES

CLEAN = "resource,monthly price\ncpu,34.5\nmemory,4.31\nnvidia.com/gpu,1460\n"
PRICES = {"cpu": 34.5, "memory": 4.31, "nvidia.com/gpu": 1460}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nCosts;\n;\nResource;Price\n\nCPU;34,50\n;\nMemory;4,31\nnvidia.com/gpu;1.460\n",
        'Price,Note,Resource\n"34,5","a, b",cpu\n"4,31",,memory\n"1 460,00",,nvidia.com/gpu\n',
        'resource, monthly\ncpu , $34.50\nmemory,$4.31\nnvidia.com/gpu,"$1,460.00"\nfpga,\n',
        CLEAN + "cpu,34.50\nFrom the March invoice\n",
    ],
)
def test_the_same_prices_however_they_are_saved(write, text):
    assert load_prices(write(text, "prices.csv")).resources == PRICES


def test_hourly_prices_instance_types_and_currencies(write):
    table = "instance type,resource,hourly price (EUR)\ng5.xlarge,,1.006\n,cpu,0.05\n"
    document = "{currency: €, per: hour, instanceTypes: {g5.xlarge: 1.006}, resources: {cpu: 0.05}}"
    found = load_prices(write(table, "prices.csv"))
    assert found == load_prices(write(document, "prices.txt"))
    assert (found.instance_types, found.resources) == ({"g5.xlarge": 1.006 * 730}, {"cpu": 36.5})


def test_the_examples_agree():
    table, document = (
        load_prices(EXAMPLES / "prices" / f"prices.{end}") for end in ("csv", "yaml")
    )
    assert table == document
    assert table.resources and table.instance_types


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.csv", "cpu,34.5\n", "no header row"),
        ("p.csv", "resource,price\n", "no prices"),
        ("p.csv", "resource;price\ngpu;1.460\n", "line 2: 1.460 can be read two ways"),
        ("p.csv", 'resource,price\ngpu,"1,460"\n', "line 2: 1,460 can be read two ways"),
        ("p.csv", "resource,price\ncpu,34,5\n", "line 2: more cells"),
        ("p.csv", "resource;price\ncpu;34,5\nmemory;4.31\n", "line 3: '4.31' is not a number"),
        ("p.csv", "resource,price\ncpu,cheap\n", "line 2: expected a price"),
        ("p.csv", "resource,price\ncpu,-1\n", "line 2: a price must be from 0"),
        ("p.csv", "resource,price\ncpu,1\nCPU,2\n", "line 3: CPU already has another price"),
        ("p.csv", "resource,price\ncpu,$1\nmemory,2 EUR\n", "mixes the currencies"),
        ("p.csv", "resource,price\n,1\n", "line 2: a price needs either"),
        ("p.csv", "resource,price,per\ncpu,1,hour\n", "line 2: name the column"),
        ("p.csv", "resource;price\ncpu;1 €\n".encode("cp1252"), "CSV UTF-8"),
        ("p.csv", "Prices per hour\nresource,price\ncpu,1\n", "line 3: name the column"),
        ("p.yaml", "resources: {cpu: 34,5}", "without commas"),
        ("p.yaml", "cpu: 1", "the keys are"),
        ("p.yaml", "resources: {cpu: '34,5'}", "resources.cpu: expected a number"),
        ("p.yaml", "resources: {cpu: .nan}", "resources.cpu"),
        ("p.yaml", "resources: {cpu: true}", "resources.cpu"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(write, name, text, cause):
    with pytest.raises(BadInput, match=f"{name}: .*{cause}"):
        load_prices(write(text, name))
