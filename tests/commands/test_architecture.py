"""The architecture page names only files, classes and code that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()
SOURCE = "\n".join(path.read_text() for path in (ROOT / "lambdag").rglob("*.py"))


def test_each_path_exists():
    paths = re.findall(r"`(\w+/[\w/.]*)`", PAGE)
    assert len(paths) > 40
    assert [
        p for p in paths if not any((top / p).exists() for top in (ROOT, ROOT / "lambdag"))
    ] == []


def test_each_class_and_method_exists():
    names = re.findall(r"`([A-Z][a-z]\w+(?:\.\w+)?|[a-z]+_[a-z_]+)`", PAGE)
    assert len(names) > 20
    parts = {part for name in names for part in name.split(".")}
    defined = set(re.findall(r"(?m)(?:class |def |^ *|self\.)(\w+)(?:\(|:| =)", SOURCE))
    assert parts - defined == set()


def test_each_example_is_real_code():
    examples = re.findall(r"```python\n(.*?) *```", PAGE, re.DOTALL)
    assert len(examples) == 4
    code = (SOURCE + (ROOT / "tests/unit/test_signatures.py").read_text()).split()
    assert [each for each in examples if " ".join(each.split()) not in " ".join(code)] == []


def test_the_table_of_packages_is_complete():
    listed = re.findall(r"`(\w+)`(?=[^|\n]* \| [A-Z])", PAGE.partition("\n## ")[0])
    packages = {path.parent.name for path in (ROOT / "lambdag").glob("*/__init__.py")}
    assert set(listed) == packages
