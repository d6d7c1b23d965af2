import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from costly import Regression, Rounds, bits, fit
from scipy import stats

import posteriori as po

TESTS = Path(__file__).parents[2]
either = pytest.mark.parametrize("vectorized", [False, True])
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


def script(code):
    prelude = "import time\nfrom costly import *\n"
    command = [sys.executable, "-c", prelude + code]
    return subprocess.run(command, cwd=TESTS, capture_output=True, text=True, timeout=120)


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def assert_refused(path, message, run=fit):
    before = path.read_bytes()
    with pytest.raises(po.CheckpointError, match=message):
        run(checkpoint=path)
    assert path.read_bytes() == before


@either
def test_a_finished_run_is_replayed_to_the_same_bits(path, vectorized):
    plain, first, again = Regression(), Regression(), Regression()
    expected = bits(fit(plain, vectorized))
    assert bits(fit(first, vectorized, checkpoint=path)) == expected
    assert first.count == plain.count
    assert bits(fit(again, vectorized, checkpoint=str(path))) == expected
    assert again.count <= 5
    assert os.listdir(path.parent) == ["run.db"]


@posix
@pytest.mark.parametrize("seed", range(4))
def test_a_run_killed_at_any_point_resumes_to_the_same_bits(path, seed):
    vectorized, options = bool(seed % 2), {"batch_size": 16, "method": Rounds(1000)}
    at = int(np.random.default_rng(seed).integers(100, 1000))
    killed = script(
        f"density = Regression(at={at}, trouble=kill_this_process, pause=0.001)\n"
        f"fit(density, {vectorized}, batch_size=16, method=Rounds(1000), checkpoint={str(path)!r})"
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    again = Regression()
    resumed = fit(again, vectorized, checkpoint=path, **options)
    assert bits(resumed) == bits(fit(None, vectorized, **options))
    # At a millisecond or more each, half a second holds at most 500 evaluations.
    assert again.count <= resumed.evaluations - at + 500 + 2 * 16


@posix
def test_quick_evaluations_are_committed_while_a_slow_one_runs(path):
    script(
        "def hang():\n    time.sleep(1)\n    kill_this_process()\n"
        f"fit(Regression(at=150, trouble=hang), checkpoint={str(path)!r})"
    )
    again = Regression()
    resumed = fit(again, checkpoint=path)
    assert again.count <= resumed.evaluations - 149 + 5


@posix
def test_a_kill_in_the_middle_of_a_commit_leaves_the_earlier_record(path):
    expected = bits(fit(checkpoint=path))
    script(
        f"import sqlite3\ndatabase = sqlite3.connect({str(path)!r})\n"
        "database.execute('PRAGMA cache_size = 1')\n"
        "database.execute('UPDATE evaluations SET results = randomblob(100000)')\n"
        "kill_this_process()"
    )
    assert Path(f"{path}-journal").stat().st_size
    assert bits(fit(checkpoint=path)) == expected


@posix
def test_a_full_disk_stops_the_run_and_what_was_recorded_resumes_it(path):
    full = script(
        "import resource\n"
        "def fill():\n"
        "    time.sleep(0.6)\n"
        f"    size = os.path.getsize({str(path)!r})\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))\n"
        "density = Regression(at=300, trouble=fill, pause=0.001)\n"
        f"fit(density, method=Rounds(3000), checkpoint={str(path)!r})"
    )
    assert "CheckpointError" in full.stderr
    assert "free some space" in full.stderr
    again = Regression()
    assert bits(fit(again, method=Rounds(3000), checkpoint=path)) == bits(fit(method=Rounds(3000)))
    assert 100 < again.count <= 3000 - 299 + 5


@posix
def test_a_failure_of_the_last_write_does_not_cost_the_result(path):
    full = script(
        "import resource\n"
        "fill = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))\n"
        "import posteriori._runtime.checkpoint as c; c.COMMIT_SECONDS = c.OVERDUE_SECONDS = 100\n"
        f"print(fit(Regression(at=1, trouble=fill), checkpoint={str(path)!r}).converged)"
    )
    assert full.stdout == "True\n"
    assert "cannot be written" in full.stderr


def test_a_second_process_is_turned_away_and_the_first_is_unharmed(path):
    rivals = []
    first = Regression(250, lambda: rivals.append(script(f"fit(checkpoint={str(path)!r})")))
    assert bits(fit(first, checkpoint=path)) == bits(fit()) == bits(fit(checkpoint=path))
    assert "in use by another run" in rivals[0].stderr


@pytest.mark.parametrize(
    "seed",
    [
        lambda: None,
        lambda: 5,
        lambda: np.random.default_rng(5),
        lambda: np.random.Generator(np.random.MT19937(5)),
        lambda: np.random.Generator(np.random.Philox(5)),
        lambda: np.random.SeedSequence(5).spawn(2)[1],
    ],
)
def test_with_no_seed_the_record_supplies_the_one_it_began_with(path, seed):
    first = fit(rng=seed(), checkpoint=path, tol=0.2, method=Rounds(2000))
    for rng in (None, seed()):
        again = Regression()
        assert bits(fit(again, rng=rng, checkpoint=path, tol=0.2, method=Rounds(2000))) == bits(
            first
        )
        assert again.count <= 5


def test_another_seed_is_honoured(path):
    fit(rng=1, checkpoint=path)
    assert bits(fit(rng=2, checkpoint=path)) == bits(fit(rng=2))
    assert bits(fit(rng=None, checkpoint=path)) == bits(fit(rng=1))


@either
def test_a_tighter_tol_and_a_larger_budget_reuse_the_record(path, vectorized):
    with pytest.warns(po.ConvergenceWarning):
        spent = fit(None, vectorized, checkpoint=path, max_evaluations=250).evaluations
    for tol in (0.06, 0.03):
        more = Regression()
        posterior = fit(more, vectorized, checkpoint=path, tol=tol)
        assert bits(posterior) == bits(fit(None, vectorized, tol=tol))
        assert 100 < more.count <= posterior.evaluations - spent + 5
        spent = posterior.evaluations


def test_a_resumed_run_keeps_the_recorded_batch_size(path):
    fit(None, True, checkpoint=path)
    sql(path, "UPDATE facts SET json = '32' WHERE name = 'batch_size'")
    again = Regression()
    fit(again, True, checkpoint=path, tol=0.04)
    assert max(again.sizes) == 32


@either
def test_other_data_are_refused(path, vectorized):
    fit(None, vectorized, checkpoint=path)
    other = Regression(shift=1e-8)
    assert_refused(path, "other data.*x=", lambda **kw: fit(other, vectorized, **kw))


def test_rounding_that_depends_on_the_batch_is_not_taken_for_other_data(path):
    density = Regression()

    def coarse(x):
        return density(x) + 1e-7 * len(x)

    assert bits(fit(coarse, True, checkpoint=path)) == bits(fit(coarse, True, checkpoint=path))


def test_a_wall_that_was_taken_away_is_noticed(path):
    density = Regression()
    fit(lambda x: density(x) if x[0] < 0.6 else -np.inf, checkpoint=path)
    assert_refused(path, "holds -inf")


def normal(a, b, c=0.0, d=0.0):
    return -20 * (a**2 + b**2)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"a": stats.norm(), "b": stats.norm(), "d": stats.norm()}, "parameters are a, b, and"),
        ({"b": stats.norm(), "a": stats.norm(), "c": 1}, "this model's are b, a"),
        ({"a": stats.norm(), "b": stats.norm(), "c": 2}, "fixed parameters differ"),
        ({"a": stats.norm(), "b": stats.norm(0, 2), "c": 1}, "priors differ"),
        ({"a": stats.norm(), "b": stats.expon(), "c": 1}, "supports differ"),
    ],
)
def test_another_model_is_refused(path, priors, message):
    def run(priors, **options):
        po.infer(po.from_likelihood(normal, priors), method=Rounds(), tol=0.1, rng=1, **options)

    run({"a": stats.norm(), "b": stats.norm(), "c": 1}, checkpoint=path)
    assert_refused(path, message, lambda **options: run(priors, **options))


@pytest.mark.parametrize("content", [b"x", b"dose,deaths\n" * 500])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    assert_refused(path, "not a posteriori checkpoint")


@pytest.mark.parametrize("statement", ["CREATE TABLE facts (a)", "PRAGMA journal_mode = WAL"])
def test_a_foreign_database_is_refused(path, statement):
    sql(path, statement)
    assert_refused(path, "not a posteriori checkpoint")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "Upgrade posteriori"),
        ("UPDATE evaluations SET results = zeroblob(length(results))", "damaged"),
        ("DROP TABLE evaluations", "damaged"),
        ("DELETE FROM facts", "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(path, statement, message):
    fit(checkpoint=path)
    sql(path, statement)
    assert_refused(path, message)


def test_a_truncated_record_is_refused(path):
    fit(checkpoint=path)
    path.write_bytes(path.read_bytes()[:-5000])
    assert_refused(path, "damaged")


def test_an_empty_file_is_taken_as_new(path):
    path.touch()
    assert bits(fit(checkpoint=path)) == bits(fit())


def test_a_path_that_cannot_hold_a_file_is_refused_before_any_work(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "run.db"):
        with pytest.raises(po.CheckpointError, match="folder that exists"):
            fit(Regression(at=1, trouble=pytest.fail), checkpoint=path)


def test_work_before_the_users_own_exception_is_kept(path):
    with pytest.raises(SystemExit):
        fit(Regression(at=150, trouble=sys.exit), checkpoint=path)
    again = Regression()
    resumed = fit(again, checkpoint=path)
    assert again.count <= resumed.evaluations - 149 + 5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such locks")
def test_copying_a_live_checkpoint_leaves_it_locked(tmp_path):
    path, rivals = tmp_path / "run.sqlite", []
    rival = f"""
import posteriori as po
po.infer(po.from_log_density(lambda x: -x * x, po.real()), checkpoint={str(path)!r})"""

    def log_density(x):
        if not rivals:
            shutil.copy(path, tmp_path / "backup")
            rivals.append(subprocess.run([sys.executable, "-c", rival], capture_output=True))
        return -x * x

    po.infer(po.from_log_density(log_density, po.real()), checkpoint=path)
    assert b"in use by another run" in rivals[0].stderr
