"""Every `python` block of the README and the manual runs, one page to a fresh interpreter."""

import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from posteriori import toolkit

ROOT = Path(__file__).parents[2]
# The tutorial's blocks are separate files, and have their own test.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/tutorial.md"})]
CODE = {
    page.name: "\n".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
}


@pytest.mark.parametrize("page", CODE)
@pytest.mark.slow
def test_the_page_runs_without_warnings(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(CODE[page], encoding="utf-8")
    command = [sys.executable, "-X", "utf8", "-W", "error", script]
    environment = os.environ | {"MPLBACKEND": "agg"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_replaced_stage_gives_the_far_mode_half_the_mass():
    post = runpy.run_path(str(ROOT / "examples" / "replace_a_stage.py"))["main"]()
    far = post.probability(lambda x: x[:, 0] > 350, vectorized=True)
    assert abs(far.value - 0.5) < 4 * far.error < 0.05


def test_the_toolkit_page_names_every_tool():
    named = re.findall(r"`(\w+)", (ROOT / "docs" / "toolkit.md").read_text("utf-8"))
    assert not set(toolkit.__all__) - set(named)


def test_the_files_on_the_architecture_page_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    for name in re.findall(r"`([\w/]+\.py)`", page):
        assert any(ROOT.glob(f"*/posteriori*/{name}")), name


def test_importing_loads_nothing_heavy():
    heavy = {"scipy.stats", "scipy.optimize", "hypothesis", "matplotlib", "pandas", "tqdm"}
    code = "import sys, posteriori; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not heavy & set(loaded.stdout.split())


def analysis_of(name):
    """What an example's `main` gives, once it is seen to be as short as the manual says."""
    main = runpy.run_path(str(ROOT / "examples" / name))["main"]
    assert len(inspect.getsourcelines(main)[0]) < 25
    return main()


def test_the_robust_regression_wins_and_finds_the_slope(capsys):
    tail, ranking, best, figures = analysis_of("outlier.py")
    pyplot.close("all")
    assert tail.value < 0.02
    assert [*ranking] == ["robust", "normal"]
    assert ranking["robust"]["weight"] > 0.9
    assert abs(best.mean("slope").value - 0.5) < 3 * best.sd("slope").value < 0.15
    assert len(figures) == 2
    assert r"\begin{tabular}" in capsys.readouterr().out


def test_the_period_is_found_and_drawn(capsys):
    post, figures = analysis_of("period.py")
    pyplot.close("all")
    assert post.converged
    assert abs(post.mean("period").value - 17.3) < 3 * post.sd("period").value < 0.5
    assert len(figures) == 3
    assert "$P$ (d)" in capsys.readouterr().out
