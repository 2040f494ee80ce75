import pytest

from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.dra.cel import programs
from lambdag.model.dra.cel.programs import Program
from tests import gpus
from tests.device_manifests import DRIVER, claim, device, resource_slice, want
from tests.unit.device_harness import Devices, claimant

OWN, SIZES = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'


def devices_of(*manifests):
    return kinds.of(catalog.SLICES).read(resource_slice("n", manifests))[1].devices


def answer(expression):
    attributes = {"name": "NVIDIA A100 80GB", "index": 3, "fast": True, "other.io/link": "x"}
    attributes |= {"driver": {"version": "550.54.15+build"}, "numa": {"ints": [1, 0]}}
    attributes |= {"apis": {"versions": ["1.0.0", "2.1.0"]}, "modes": {"strings": ["mig", "mps"]}}
    (found,) = Program(expression).evaluate(
        devices_of(device("d", {"memory": "80Gi"}, attributes)), {}
    )
    return found


@pytest.mark.parametrize(
    "expression",
    [
        f'device.driver == "{DRIVER}" && !device.allowMultipleAllocations',
        f"{OWN}.index == 3 && {OWN}.fast && 1 in {OWN}.numa",
        "device.attributes['other.io'].link == 'x'",
        f"{OWN}.numa.includes(0) && !{OWN}.numa.includes(2) && !{OWN}.numa.includes(true)",
        f"{OWN}.index.includes(3) && !{OWN}.index.includes('3') && {OWN}.fast.includes(true)",
        f"{OWN}.modes.includes('mps') && !{OWN}.name.includes('A100') && ![true].includes(1)",
        f'{OWN}.apis.includes(semver("2.1.0")) && !{OWN}.apis.includes("2.1.0")',
        f'{OWN}.driver.includes(semver("550.54.15")) && {OWN}.apis.exists(v, v.major() == 2)',
        f'{OWN}.name.lowerAscii().matches("^.*a100.*$")',
        f'{OWN}.name.find("[0-9]+GB") == "80GB" && {OWN}.name.findAll("[0-9]+") == ["100", "80"]',
        f'{SIZES}.memory == quantity("81920Mi")',
        f'{SIZES}.memory.compareTo(quantity("80G")) == 1',
        f'{SIZES}.memory.isLessThan(quantity("80Gi").add(1))',
        f'{SIZES}.memory.sub(quantity("79Gi")).asInteger() == 1073741824',
        f"lists.range({OWN}.index) == [0, 1, 2]",
        'quantity("1n").isGreaterThan(quantity("0")) && sign(quantity("-1m")) == -1',
        '!quantity("1.5").isInteger() && quantity("1.5").asApproximateFloat() == 1.5',
        'isQuantity("1e3") && !isQuantity("1GB")',
        f'{OWN}.driver == semver("550.54.15") && {OWN}.driver.patch() == 15',
        f'{OWN}.driver.isGreaterThan(semver("550.6.20"))',
        'semver("v01.2", true) == semver("1.2.0") && !isSemver("1.2") && isSemver("1.2", true)',
        'semver("1.0.0-rc.10").isGreaterThan(semver("1.0.0-rc.2"))',
        'semver("1.0.0-rc.1").isLessThan(semver("1.0.0"))',
        'semver("1.0.0-1").isLessThan(semver("1.0.0-a"))',
        'semver("1.0.0-a").isLessThan(semver("1.0.0-a.1"))',
        '!has(device.attributes["unknown.io"].x) && !("unknown.io" in device.attributes)',
        'device.capacity["unknown.io"].?x.orValue(1) == 1 && !has(device.attributes.unknown.x)',
        'cel.bind(a, device.attributes["unknown.io"], size(a) == 0)',
        f'device.attributes[device.driver].index == 3 && {OWN}.exists(key, key == "fast")',
        "\"device.attributes['x']\".size() == 22 // device.attributes[",
        f"{OWN}.missing || true",
        "[1, 2].sum() == 3 && [2, 1].min() == 1 && [1, 2].isSorted() && sets.contains([1], [1])",
    ],
)
def test_it_holds_and_its_opposite_does_not(expression):
    assert answer(expression) is True
    assert answer(f"!({expression}\n)") is False


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (f"{OWN}.missing == 1", 'no such key: "missing"'),
        ('device.attributes["unknown.io"].x == 1', 'no such key: "x"'),
        (f"{OWN}.index", "of type int, not bool"),
        ('quantity("1GB") == quantity("1")', "'1GB' is not a quantity"),
        (f'{SIZES}.memory.compareTo(semver("1.0.0")) == 0', "cannot be compared"),
        (f"{SIZES}.memory > 4", "overload"),
        ('"a".find("(") == ""', "missing )"),
        ("device.driver ==", "does not compile: Syntax error"),
        ("", "does not compile"),
        ("device.attributes[", "does not compile"),
        ("(" * 500 + "true" + ")" * 500, "does not compile"),
        ('url("x").getHost() == ""', "undeclared reference to 'url'"),
        ("true || " * 2000 + "true", "longer than 10240 bytes"),
        ("lists.range(200).all(a, lists.range(200).all(b, true))", "too costly"),
        ("lists.range(1 * 900000).size() > 0", "too costly"),
        ("lists.range(1 * 900).map(a, lists.range(1 * 900)).size() > 0", "too costly"),
        ("'aaaa'" + ".replace('a', 'aaaaaaaaaaaaaaaa')" * 9 + " == ''", "too costly"),
        (
            "cel.bind(a, 'x', " + "cel.bind(a, a + a + a + a, " * 15 + "a == ''" + ")" * 16,
            "too costly",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_names_its_cause(expression, cause):
    assert cause in answer(expression)


@pytest.fixture
def runs(monkeypatch):
    counted, run = [], Program._run
    monkeypatch.setattr(Program, "_run", lambda self, each: counted.append(each) or run(self, each))
    return counted


def test_a_selector_runs_once_for_each_device_that_it_can_tell_apart(runs):
    def gpu(index, at):
        return gpus.gpu(f"g{index}", model="ab"[index % 2], uuid=f"{at}-{index}")

    harness = Devices(
        *(resource_slice(f"n{at}", [gpu(i, at) for i in range(4)]) for at in range(20))
    )
    for number in range(10):
        assert len(harness.ask(f"p{number}", gpus.model("a"))) == 1
    harness.having(resource_slice("n0", [gpu(i, "new") for i in range(6)]))
    harness.ask("later", gpus.model("a"))
    assert len(runs) == 1 + 2  # For the class, and for each model.


@pytest.mark.parametrize(
    "expression",
    [
        f"size({OWN}) == 2",
        f"{OWN}.size() == 2",
        f'{OWN}["ex" + "tra"] == 1',
        f"cel.bind(d, device, has(d.attributes['{DRIVER}'].extra))",
        f'"extra" in {OWN}',
        f"has({OWN}.extra)",
        f"{OWN}[?'extra'].hasValue()",
    ],
)
def test_devices_that_differ_in_what_is_read_get_their_own_results(expression):
    pair = devices_of(device("a", {}, {"model": "x"}), device("b", {}, {"model": "x", "extra": 1}))
    first, second = Program(expression).evaluate(pair, {})
    assert first is not True
    assert second is True


def test_a_bad_version_fails_only_the_selectors_that_read_it():
    bad = devices_of(device("a", {}, {"model": "x", "driver": {"version": "one"}}))
    assert Program(f"{OWN}.model == 'x'").evaluate(bad, {}) == [True]
    assert "'one' is not a version" in Program(f"{OWN}.driver.major() == 1").evaluate(bad, {})[0]


def test_a_selector_that_would_hold_up_other_pods_is_not_run(runs, monkeypatch):
    monkeypatch.setattr(programs, "MAX_TOTAL_STEPS", 100_000)
    harness = Devices(resource_slice("n", [gpus.gpu(f"g{i}", index=i) for i in range(10)]))
    message = harness.ask("p", want(f"lists.range(5000).exists(i, i == {OWN}.index)"))
    assert "too costly to run on 10 distinct devices" in message
    assert len(runs) == 1


def test_an_error_stops_that_pod_alone_and_only_where_it_would_be_met():
    harness = Devices(gpus.gpus("good", 2, model="a"), gpus.gpus("bare", 1))
    harness.having(claim("p", gpus.model("a")), claim("q", gpus.model("a")))
    elsewhere = claimant("q", nodeSelector={"kubernetes.io/hostname": "good"})
    outcomes = harness.settle(claimant("p"), elsewhere)
    assert outcomes == {
        "p": '0/2 nodes are available: resourceclaim "p": request r0: CEL error on device'
        f' {DRIVER}/bare/gpu-0, in selector 0: no such key: "model".',
        "q": "good",
    }
    assert [each.failure.reason for each in harness.history if hasattr(each, "failure")] == [
        "SchedulerError"
    ]
    harness.having(gpus.gpus("bare", 1, model="b"))
    assert harness.settle(after=10) == {"p": "good"}
