import re
import subprocess
import sys
import types
from pathlib import Path

import pytest
from costly import Regression, bits, fit, target_of

import posteriori as po


@pytest.fixture
def every_run_is_long(monkeypatch):
    monkeypatch.setattr("posteriori._runtime.run.LONG_RUN_SECONDS", 0)


def test_the_bar_shows_stage_evaluations_and_error_and_changes_no_bit(capsys):
    posterior = fit(progress=True)
    out, err = capsys.readouterr()
    last = re.fullmatch(
        r"rounds: ([\d,]+) evaluations, error (\S+) \(tol 0.06\) \[\S+\]\s*", err.split("\r")[-1]
    )
    assert last[1] == f"{posterior.evaluations:,}"
    assert 0.03 < float(last[2]) <= 0.06
    assert not out
    assert bits(posterior) == bits(fit())


def test_other_entry_points_name_their_method(capsys):
    po.maximize(target_of(Regression()), rng=1, progress=True)
    assert re.search(r"Newton: \d+ evaluations", capsys.readouterr().err)


@pytest.mark.usefixtures("every_run_is_long")
@pytest.mark.parametrize("progress", [None, False])
@pytest.mark.parametrize("place", ["terminal", "notebook", "log file"])
def test_a_long_run_shows_it_only_where_someone_watches(capsys, monkeypatch, place, progress):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    fit(progress=progress)
    assert bool(capsys.readouterr().err) == (progress is None and place != "log file")


def test_a_short_plain_run_shows_nothing_and_loads_no_machinery():
    code = (
        "import sys, costly, posteriori._runtime.run as run; run.LONG_RUN_SECONDS = 1000\n"
        "sys.stderr.isatty = lambda: True; costly.fit()\n"
        "print([name for name in ('tqdm', 'sqlite3', 'loky') if name in sys.modules])"
    )
    folder = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
