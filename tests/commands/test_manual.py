"""The manual's links lead somewhere, its config is valid, and it names every flag and key."""

import json
import re

import jsonschema
import pytest
import typer
import yaml

from lambdag.cli.app import app
from lambdag.config import scorers
from lambdag.config.document import HEADER, config_from_document
from tests.helpers import ROOT
from tests.manual import PAGES, blocks, prose

SCHEMA = json.loads((ROOT / "config.schema.json").read_text())
TEXT = "".join(page.read_text() for page in PAGES)
# What the other YAML blocks start with.
NOT_CONFIG = ("apiVersion: karpenter.sh/", "tolerations:")
CONFIGS = [
    text for page in PAGES for text in blocks(page, "yaml") if not text.startswith(NOT_CONFIG)
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_every_config_is_valid():
    assert len(CONFIGS) >= 5
    for document in (HEADER | yaml.safe_load(text) for text in CONFIGS):
        jsonschema.validate(document, SCHEMA)
        config_from_document(document)


def test_every_command_flag_config_key_and_scorer_is_named():
    commands = typer.main.get_command(app).commands
    names = {f"lambdag {name}" for name in commands} | set(scorers.BY_NAME)
    for command in commands.values():
        names |= {flag for each in command.params for flag in each.opts if flag.startswith("--")}
    for shape in (SCHEMA, *SCHEMA["$defs"].values()):
        names |= set(shape.get("properties", ()))
    names.remove("--output")  # The manual has its short form.
    assert sorted(name for name in names if not re.search(rf"(?<!\w){name}(?!\w)", TEXT)) == []
