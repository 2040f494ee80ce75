"""The output of `lambdag profiles`: a config file."""

import json
from typing import Any

import msgspec
import yaml

from lambdag.config.config import Config
from lambdag.config.document import HEADER


def print_profiles(config: Config, names: list[str], *, as_json: bool) -> None:
    chosen = {name: config.profile_named(name) for name in names or config.all_profiles}
    document = HEADER | {"profiles": json.loads(msgspec.json.encode(chosen), parse_float=_number)}
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        print(yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000), end="")


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


class _Dumper(yaml.SafeDumper):
    """Writes each scorer on one line."""

    def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> yaml.MappingNode:
        is_scorer = isinstance(mapping.get("name"), str)
        return super().represent_mapping(tag, mapping, is_scorer or flow_style)
