"""`lambdag unpack`, from a wheel that is really built. No kernel is compiled."""

import errno
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests import chart
from tests.helpers import ROOT, error_line, lambdag
from tests.manual import broken_links


def build(source, target, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    (built,) = folder.iterdir()
    return built


def contents(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {each.filename: each.CRC for each in archive.infolist()}


def run_installed(site, *arguments):
    env = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-m", "lambdag", *arguments]
    return subprocess.run(command, cwd=site, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, as pip would."""
    folder = tmp_path_factory.mktemp("built")
    (folder / "source").mkdir()
    sdist = build(ROOT, "sdist", folder / "sdist")
    subprocess.run(["tar", "-xf", sdist], cwd=folder / "source", check=True)
    (source,) = (folder / "source").iterdir()
    built = build(source, "wheel", folder / "wheel")
    shutil.rmtree(source)
    return built


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    shutil.unpack_archive(wheel, folder, "zip")
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        path.chmod(0o444)
    return folder


@pytest.fixture(scope="module")
def unpacked(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("user") / "new/folder"
    done = run_installed(site, "unpack", folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_wheel_and_an_editable_install_give_the_files_of_the_clone(unpacked, tmp_path):
    assert lambdag("unpack", tmp_path).returncode == 0
    assert contents(unpacked) == contents(tmp_path)
    for name in ("charts/lambda-g", "docs", "examples", "manifests"):
        assert contents(unpacked / name) == contents(ROOT / name) != {}
    assert all(path.stat().st_mode & 0o200 for path in unpacked.rglob("*"))


def test_the_chart_renders_and_the_manual_links_to_nothing_that_was_left_out(unpacked):
    assert chart.render(folder=unpacked / "charts/lambda-g") == chart.render()
    pages = list(unpacked.rglob("*.md"))
    assert len(pages) > 10
    assert [link for page in pages for link in broken_links(page)] == []


def test_what_the_dockerfile_copies_from_there_builds_the_same_wheel(wheel, unpacked, tmp_path):
    admitted = (unpacked / ".dockerignore").read_text().split()
    (stage := tmp_path / "stage").mkdir()
    for line in re.findall(r"^COPY (?!--from)(.*)", (unpacked / "Dockerfile").read_text(), re.M):
        *sources, target = line.split()
        for source in sources:
            assert f"!{source}" in admitted
            copy = shutil.copytree if (unpacked / source).is_dir() else shutil.copy
            copy(unpacked / source, stage / target)
    assert members(build(stage, "wheel", tmp_path / "wheel")) == members(wheel)


def test_an_installation_that_lacks_a_part_says_so(site, tmp_path):
    examples = site / "lambdag/bundled/examples"
    examples.rename(tmp_path / "aside")
    try:
        assert f"lacks {examples}" in error_line(run_installed(site, "unpack", tmp_path / "new"), 1)
    finally:
        (tmp_path / "aside").rename(examples)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [(".", "is not empty"), ("README.md", "is not a folder"), ("README.md/a", "cannot write")],
)
def test_nothing_is_overwritten(tmp_path, name, cause):
    (tmp_path / "README.md").write_text("mine")
    assert cause in error_line(lambdag("unpack", tmp_path / name), 2)
    assert contents(tmp_path) == {"README.md": b"mine"}


def test_a_full_disk_leaves_the_folder_empty_for_another_try(tmp_path, monkeypatch):
    def fill_up(source, target, copy=shutil.copyfile):
        if "examples" in target.parts:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfile", fill_up)
    assert "No space left" in error_line(lambdag("unpack", tmp_path), 2)
    assert list(tmp_path.iterdir()) == []
