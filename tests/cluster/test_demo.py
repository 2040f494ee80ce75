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

    names = "kube-scheduler|kube-packing|lambdag|rescued"
    summary = rf"^({names}) +(\d+) +(\d+) +([\d.]+)% +([\d.]+)% +[\d.]+% +12 +(\d+)"
    rows = (tuple(map(float, row[1:])) for row in re.findall(summary, output, re.MULTILINE))
    placed, pending, cpu, memory, stranded = zip(*rows, strict=True)
    assert {a + b for a, b in zip(placed, pending, strict=True)} == {len(workload.pods("any"))}
    assert placed[2] > placed[1] > 70
    assert stranded[2] == 0  # By its random ties, kube-packing too can strand none.
    for ours in (2, 3):
        assert placed[ours] > placed[0] > 90
        assert cpu[ours] + memory[ours] > cpu[0] + memory[0]
    ending = rf"moved [1-9]\d* pods? .* from {pending[0]:.0f} to {pending[3]:.0f}\.$"
    assert re.search(ending, " ".join(output.split()))
    assert sum(stranded) == len(re.findall(r"% +stranded", output))
    for node in workload.nodes():
        assert len(re.findall(rf"{node['metadata']['name']} +\d+ +[█░#.]{{10}}", output)) == 4
