import os
import re
import subprocess
import sys
import zipfile

from lambdag.demo import workload
from tests.helpers import ROOT


def test_the_demo_runs_from_the_built_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=env, text=True
        )

    assert python("-c", "import lambdag; print(lambdag.__file__)").startswith(str(tmp_path))
    output = python("-m", "lambdag", "demo")

    def row(title):
        return [int(cell) for cell in re.search(rf"{title} +(\d+) +(\d+)", output).groups()]

    total = len(workload.pods("any"))
    assert [sum(pair) for pair in zip(row("Pods placed"), row("Pods pending"), strict=True)] == [
        total
    ] * 2
    assert min(row("Pods placed")) > total * 0.8
    assert sum(row("Stranded nodes")) == len(re.findall(r"% +stranded", output))
    for node in workload.nodes():
        assert len(re.findall(rf"{node['metadata']['name']} +\d+ +[█░#.]{{10}}", output)) == 2
