"""The manual's config is valid, and it names every flag and key."""

import json
import re

import jsonschema
import typer
import yaml

from lambdag.cli.app import app
from lambdag.config import scorers
from lambdag.config.document import HEADER, config_from_document
from lambdag.sandbox.manifests import packing_profile
from tests.helpers import GPU, ROOT
from tests.manual import PAGES, blocks

SCHEMA = json.loads((ROOT / "config.schema.json").read_text())
SECTIONS = [each for page in PAGES for each in re.split(r"^##+ ", page.read_text(), flags=re.M)]
COMMON_TO_SCORERS = ("name", "weight")
# What the other YAML blocks start with.
KUBE_SCHEDULERS = "apiVersion: kubescheduler.config.k8s.io/"
NOT_CONFIG = (
    KUBE_SCHEDULERS,
    "apiVersion: karpenter.sh/",
    "tolerations:",
    "apiVersion: lambdag.io/v1\nkind: RebalancePlan",
)
CONFIGS = [
    text for page in PAGES for text in blocks(page, "yaml") if not text.startswith(NOT_CONFIG)
]


def test_every_config_is_valid():
    assert len(CONFIGS) >= 5
    for document in (HEADER | yaml.safe_load(text) for text in CONFIGS):
        jsonschema.validate(document, SCHEMA)
        config_from_document(document)


def test_kube_packing_is_shown_as_the_real_kube_scheduler_is_run():
    shown = blocks(ROOT / "docs/scoring.md", "yaml")
    (document,) = (yaml.safe_load(text) for text in shown if text.startswith(KUBE_SCHEDULERS))
    assert document["profiles"] == [{"schedulerName": "kube-packing"} | packing_profile(GPU)]


def test_every_command_flag_and_scorer_is_named():
    commands = typer.main.get_command(app).commands
    # A heading counts too.
    code = "\n".join(each.partition("\n")[0] + "\n" + code_in(each) for each in SECTIONS)
    names = {f"lambdag {name}" for name in commands} | set(scorers.BY_NAME)
    for command in commands.values():
        names |= {flag for each in command.params for flag in each.opts if flag.startswith("--")}
    names.remove("--output")  # The manual has its short form.
    assert sorted(name for name in names if not has_word(code, name)) == []


def code_in(text):
    return "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.S))


def has_word(text, word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


def keys_of(schema, owner):
    """Each key, after the key that it is under or else the name of its scorer."""
    if "$ref" in schema:
        schema = SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]]
    properties = dict(schema.get("properties", {}))
    if tags := properties.get("name", {}).get("enum"):
        yield from ((owner, key) for key in COMMON_TO_SCORERS if properties.pop(key, None))
        (owner,) = tags
    for key, inner in properties.items():
        yield owner, key
        yield from keys_of(inner, key)
    for inner in (
        schema.get("items"),
        schema.get("additionalProperties"),
        *schema.get("anyOf", ()),
    ):
        yield from keys_of(inner, owner) if isinstance(inner, dict) else ()


def unexplained(keys):
    codes = list(map(code_in, SECTIONS))
    return sorted(
        f"{owner}.{key}"
        for owner, key in set(keys)
        if not any(has_word(code, owner) and has_word(code, key) for code in codes)
    )


def test_every_config_key_is_written_as_code_in_a_section_with_its_owner():
    keys = set(keys_of(SCHEMA, "SchedulerConfig"))
    every_shape = (SCHEMA, *SCHEMA["$defs"].values())
    assert {key for _, key in keys} == {k for s in every_shape for k in s.get("properties", ())}
    assert unexplained(keys) == []


def test_a_common_word_does_not_pass_for_a_key():
    assert unexplained([("releaseAfterSeconds", "the")]) == ["releaseAfterSeconds.the"]
