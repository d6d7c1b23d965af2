"""The tutorial's files, run as it says. Only pip's work is done by hand, to need no network."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"Save as `(.+?)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    info = tmp_path / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0\n")
    entries = [f"{name} = {at}" for name, at in project["entry-points"]["posteriori"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[posteriori]", *entries]))
    return tmp_path


def python(folder, *arguments):
    command = [sys.executable, "-X", "utf8", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize("name", ["pyproject.toml", "posteriori_lattice.py", "test_lattice.py"])
def test_the_page_builds_the_example_package(name):
    assert FILES[name] == (ROOT / "examples" / "lattice_plugin" / name).read_text(encoding="utf-8")


def test_the_plugin_works_by_name_and_passes(folder):
    used = python(folder, "-W", "error", "try_it.py")
    assert re.search(r"theta +0\.67 +0\.13 ", used.stdout), used.stdout + used.stderr
    checked = python(folder, "-m", "pytest", "-q")
    assert checked.returncode == 0, checked.stdout


@pytest.mark.slow
def test_the_suggested_slip_is_caught(folder):
    slip = re.search(r"delete `(.+?)`", PAGE)[1]
    module = folder / "posteriori_lattice.py"
    module.write_text(FILES[module.name].replace(slip, ""), encoding="utf-8")
    checked = python(folder, "-m", "pytest", "-q", "-k", "right_evidence")
    assert "lattice fails the check right_evidence" in checked.stdout
