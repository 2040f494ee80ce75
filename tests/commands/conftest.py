import pytest
import yaml

from lambdag.inputs.from_files import read_files


@pytest.fixture
def write(tmp_path):
    """Saves text, bytes or a list of documents."""

    def save(content, name="input.yaml"):
        if isinstance(content, list):
            content = yaml.dump_all(content, Dumper=yaml.CSafeDumper)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(write):
    return lambda content: read_files([write(content)])
