import pytest

from lambdag.model.errors import BadInput
from lambdag.model.values.quantity import parse_resource_list, parse_thousandths, round_up


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("1", 1000),
        ("1.", 1000),
        (".5", 500),
        ("+2", 2000),
        ("-2", -2000),
        ("0.1", 100),
        ("250m", 250),
        ("1n", 1),
        ("1500u", 2),
        ("1k", 10**6),
        ("1.5Gi", 1536 * 2**20 * 1000),
        ("1E", 10**21),
        ("1Ei", 2**60 * 1000),
        ("1E3", 10**6),
        ("12e-3", 12),
        ("1e-999999999", 1),
        ("9007199254740993", 9007199254740993000),
    ],
)
def test_quantities_are_exact(text, thousandths):
    assert parse_thousandths(text) == thousandths


@pytest.mark.parametrize(
    "text",
    ["", ".", "m", "1K", "1GB", "1gi", "1 Gi", "1e", "1e1.5", "1,5", "1Mi3", "\u0663", "9" * 5000],
)
def test_invalid_quantities_are_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_thousandths(text)


def test_a_huge_exponent_is_beyond_int64_without_being_computed():
    assert 2**64 < parse_thousandths("1e999999999") < 10**600


@pytest.mark.parametrize("bad", ["-1", True, [1], float("nan"), float("inf")])
def test_errors_name_the_field(bad):
    with pytest.raises(BadInput, match=r"^spec\.overhead\.cpu: "):
        parse_resource_list({"cpu": bad}, "spec.overhead")


def test_cpu_keeps_millicores_and_the_rest_round_up():
    amounts = parse_resource_list({"memory": "100m", "cpu": 0.1, "gpu": 0}, "")
    assert round_up(amounts) == (("cpu", 100), ("memory", 1))
