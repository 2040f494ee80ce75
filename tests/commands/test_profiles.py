"""Profiles and dimensions in the config file, and the commands that show them."""

import json

import jsonschema
import pytest
import yaml

from lambdag.config.config import Config
from lambdag.config.profiles import BUILT_IN, PROFILE_KEY
from lambdag.inputs.config_file import load_config
from lambdag.model.errors import BadInput
from lambdag.sandbox.manifests import node, pod
from tests.commands.test_simulate import CONFIG, EXAMPLE_FILES, KEYS, simulate
from tests.helpers import EXAMPLES, GPU, ROOT, error_line, lambdag

SCHEMA = json.loads((ROOT / "config.schema.json").read_text())


def with_scorer(scorer):
    return f"profiles: {{mine: {{tiers: [{{scorers: [{{name: prefer}}, {scorer}]}}]}}}}"


# The schema can tell that these are wrong.
MISSHAPEN = [
    (
        with_scorer("{name: ballance}"),
        "profiles.mine: tiers[0].scorers[1]: unknown scorer 'ballance'",
    ),
    (with_scorer("balance"), "profiles.mine: tiers[0].scorers[1]: expected a scorer with its name"),
    (
        with_scorer("{name: balance, weight: -1}"),
        "scorers[1]: balance: weight: Expected `float` >= 0",
    ),
    (
        with_scorer("{name: balance, weight: .inf}"),
        "scorers[1]: balance: weight: Expected `float` <=",
    ),
    (with_scorer("{name: balance, weight: heavy}"), "balance: weight: Expected `float`, got `str`"),
    (with_scorer("{name: balance, full: 1}"), "balance: Object contains unknown field `full`"),
    (with_scorer("{name: balance, form: mean}"), "balance: form: Invalid enum value 'mean'"),
    (with_scorer("{name: lambda-g-v3, headroom: -0.1}"), "lambda-g-v3: headroom: Expected"),
    (with_scorer("{name: stranding, full: 70}"), "stranding: full: Expected `float` <= 1"),
    ("profiles: {mine: {tiers: []}}", "profiles.mine: a profile needs a list of at least one tier"),
    ("profiles: {mine: {}}", "profiles.mine: a profile needs"),
    ("profiles: {mine: }", "profiles.mine: a profile needs"),
    ("profiles: {mine: {tiers: [{scorers: []}]}}", "profiles.mine: tiers[0].scorers: Expected"),
    ("profiles: {mine: {tiers: [balance]}}", "profiles.mine: tiers[0]: Expected `object`"),
    ("profiles: {Mine: {tiers: [{scorers: [{name: prefer}]}]}}", "profiles.Mine: a profile's name"),
    ("profiles: [default]", "profiles: Expected `object`, got `array`"),
    ("prefer: [{kind: reserved}]", "prefer[0]: Object contains unknown field `kind`"),
    ("dimensions: [{name: iops, nodeLabel: a}]", "missing required field `podAnnotation`"),
]
SENSELESS = [
    (with_scorer("{name: balance, weight: .nan}"), "scorers[1]: balance: weight: Expected"),
    (with_scorer("{name: stranding, idle: 0.8}"), "stranding: idle must not be above full"),
    (with_scorer("{name: per-resource, resources: []}"), "per-resource: resources: the list is"),
    ("profiles: {mine: {tiers: [{scorers: [{name: prefer, weight: 0}]}]}}", "every scorer has"),
    (
        "profiles: {mine: {movesPerPod: 1, tiers: [{scorers: [{name: prefer}]}]}}",
        "movesPerPod: needs",
    ),
    ("defaultProfile: best", "defaultProfile: unknown profile 'best'"),
    ("allowedProfiles: [pack, best]", "allowedProfiles: unknown profile 'best'"),
    ("prefer: [{}]", "prefer[0]: needs matchLabels or matchExpressions"),
    ("prefer: [{matchExpressions: [{key: k, operator: In}]}]", "prefer[0]: k needs values for In"),
    ("prefer: [{matchExpressions: [{key: k, operator: Gt, values: [x]}]}]", "needs an integer"),
    ("dimensions: [{name: iops, podAnnotation: a}]", "iops needs a nodeLabel or a nodeAnnotation"),
    ("dimensions: [{name: cpu, podAnnotation: a, nodeLabel: a}]", "the name cpu is taken"),
    ("dimensions: [{name: iops, podAnnotation: a b, nodeLabel: a}]", "invalid label key 'a b'"),
]


@pytest.mark.parametrize(("text", "cause"), MISSHAPEN + SENSELESS)
def test_a_bad_setting_is_refused_by_name(write, text, cause):
    with pytest.raises(BadInput) as refusal:
        load_config(write(CONFIG + text))
    assert cause in str(refusal.value)


@pytest.mark.parametrize("text", [text for text, _ in MISSHAPEN] + ["pools: shared"])
def test_the_schema_refuses_it_too(text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(CONFIG + text), SCHEMA)


def test_the_schema_file_is_current_and_accepts_the_examples():
    assert json.loads(lambdag("schema").stdout) == SCHEMA, "run `make schema`"
    configs = [path for path in EXAMPLES.rglob("*.yaml") if "SchedulerConfig" in path.read_text()]
    assert len(configs) >= 3
    for path in configs:
        jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)
        assert load_config(path) != Config()


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_the_printed_profiles_are_a_config(write, output):
    text = lambdag("profiles", "-o", output).stdout
    jsonschema.validate(yaml.safe_load(text), SCHEMA)
    assert load_config(write(text)).profiles == BUILT_IN


def test_a_printed_profile_can_be_edited_and_replaces_the_built_in_one(write):
    cluster = write([node("a", {"cpu": 4}), node("b", {"cpu": 8}), pod("p", {"cpu": 1})])
    printed = lambdag("profiles", "dominant").stdout
    config = write(printed.replace("dominant-share", "most-allocated"), "config.yaml")
    assert simulate(cluster, "--profile", "dominant")["placements"] == {"default/p": "b"}
    edited = simulate(cluster, "--profile", "dominant", "--config", config)
    assert edited["placements"] == {"default/p": "a"}
    assert "most-allocated" in lambdag("profiles", "dominant", "--config", config).stdout


def test_the_example_of_declared_dimensions():
    flags = *EXAMPLE_FILES, "--config", EXAMPLES / "declared-dimensions.yaml"
    placements = simulate(*flags)["placements"]
    assert {placements[f"default/encode-new{n}"] for n in (1, 2)} == {"compute-1", "memory-1"}
    assert "iops (declared)" in lambdag("simulate", *flags).stdout


def test_the_example_of_preferred_nodes():
    placements = simulate(*EXAMPLE_FILES, "--config", EXAMPLES / "profiles.yaml")["placements"]
    assert "memory-1" in {placements[f"default/encode-new{n}"] for n in (1, 2)}


def test_an_unknown_profile_on_replicas_is_told_once_and_they_are_placed(write):
    picking = {"annotations": {PROFILE_KEY: "best\x1b[31m"}}
    path = write([node("n", {"cpu": 4}), *(pod(name, {"cpu": 1}, picking) for name in "abc")])
    result = lambdag("simulate", "-o", "json", path)
    assert len(json.loads(result.stdout)["placements"]) == 3
    (line,) = result.stderr.splitlines()
    assert line.startswith("Warning: default/a and 2 more: The profile 'best")
    assert "\x1b" not in line


@pytest.fixture
def gpu_cluster(write):
    size = {"cpu": 8, "memory": 8, GPU: 8}
    small = (pod(name, {"cpu": 1, "memory": 1, GPU: 1}) for name in "pq")
    return write([node("a", size), node("b", size), *small, pod("large", size)])


def test_profiles_side_by_side(gpu_cluster):
    flags = gpu_cluster, "--compare", "--profile", "kube-default,default", "--profile", "pack"
    reports = simulate(*flags)["profiles"]
    assert list(reports) == ["kube-default", "default", "pack"]
    assert [each["allocated"][GPU] for each in reports.values()] == [2 / 16, 10 / 16, 10 / 16]
    for name, report in reports.items():
        assert {key: report[key] for key in KEYS} == simulate(gpu_cluster, "--profile", name)

    lines = [line.split() for line in lambdag("simulate", *flags).stdout.splitlines()]
    assert ["kube-default", "2", "1", "12.5%", "12.5%", "12.5%", "2", "0"] in lines
    assert ["default", "3", "0", "62.5%", "62.5%", "62.5%", "2", "0"] in lines


def test_what_is_compared_when_fewer_than_two_profiles_are_named(gpu_cluster):
    from_stdin = simulate("-", "--compare", stdin=gpu_cluster.read_text())
    assert list(from_stdin["profiles"]) == list(BUILT_IN)
    with_one = simulate(gpu_cluster, "--compare", "--profile", "fgd")
    assert list(with_one["profiles"]) == ["default", "fgd"]
    with_own = simulate(gpu_cluster, "--compare", "--profile", "default")
    assert list(with_own["profiles"]) == ["kube-default", "kube-packing", "default"]


def test_bad_names_exit_2(gpu_cluster):
    assert "--compare" in error_line(lambdag("simulate", gpu_cluster, "--profile", "pack,fgd"), 2)
    assert "'best'" in error_line(
        lambdag("simulate", gpu_cluster, "--compare", "--profile=best"), 2
    )
    assert "'best'" in error_line(lambdag("profiles", "best"), 2)


@pytest.mark.parametrize("profile", ["default", "pack"])
def test_nodes_stay_whole_though_no_pod_has_asked_for_a_whole_one_yet(write, profile):
    sizes = [4, 1, 1, 2, 1, 1, 2, 1, 1, 2] * 3 + [8] * 4
    pods = [pod(f"p{at}", {GPU: size}) for at, size in enumerate(sizes)]
    path = write([*(node(f"n{at}", {GPU: 8}) for at in range(10)), *pods])
    assert simulate(path, "--profile", profile, "--batch", 1)["unschedulable"] == {}
