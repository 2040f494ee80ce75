"""Writes the chart's values.schema.json, and manifests/ from the chart."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from lambdag.sandbox.programs import find_program

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts" / "lambda-g"
MANIFESTS = ROOT / "manifests"
KUBERNETES_VERSION = "1.34.3"
_HEADER = "# Generated from charts/lambda-g by `make manifests`.\n"


def helm(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    command = [find_program("helm"), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


def values_schema() -> str:
    schema = yaml.safe_load((CHART.parent / "values.schema.yaml").read_text())
    config, own = json.loads((ROOT / "config.schema.json").read_text()), schema["properties"]
    del config["$schema"]
    schema["$defs"] = config.pop("$defs")
    properties = config["properties"] | own["config"]["properties"]
    own["config"] = config | own["config"] | {"properties": properties}
    return json.dumps(schema, indent=2) + "\n"


def manifests() -> dict[str, str]:
    """By the name of the template."""
    flags = "--namespace=kube-system", f"--kube-version={KUBERNETES_VERSION}"
    rendered = helm("template", "lambda-g", CHART, *flags)
    if rendered.returncode:
        raise SystemExit(rendered.stderr)
    _, *parts = re.split(r"^---\n# Source: .*/(.*)\n", rendered.stdout, flags=re.MULTILINE)
    files: dict[str, str] = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        files[name] = f"{files.get(name, _HEADER)}---\n{text.strip()}\n"
    return files


def main() -> None:
    (CHART / "values.schema.json").write_text(values_schema())
    files = manifests()
    for outdated in MANIFESTS.glob("*.yaml"):
        outdated.unlink()
    for name, text in files.items():
        (MANIFESTS / name).write_text(text)


if __name__ == "__main__":
    main()
