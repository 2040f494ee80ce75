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

    summary = r"^(kube-scheduler|lambdag) +(\d+) +(\d+) +([\d.]+)% +([\d.]+)% +[\d.]+% +12 +(\d+)"
    theirs, ours = (tuple(map(float, row[1:])) for row in re.findall(summary, output, re.MULTILINE))
    placed, pending, cpu, memory, stranded = zip(theirs, ours, strict=True)
    assert placed[0] + pending[0] == placed[1] + pending[1] == len(workload.pods("any"))
    assert placed[1] > placed[0] > 90
    assert cpu[1] + memory[1] > cpu[0] + memory[0]
    assert sum(stranded) == len(re.findall(r"% +stranded", output))
    for node in workload.nodes():
        assert len(re.findall(rf"{node['metadata']['name']} +\d+ +[█░#.]{{10}}", output)) == 2
