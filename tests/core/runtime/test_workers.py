import multiprocessing
import os
import sys
import threading
import traceback
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from concurrent.futures import ThreadPoolExecutor as Threads

import costly
import loky
import numpy as np
import pytest
from costly import Regression, Rounds, bits, fit, target_of

import posteriori as po


@pytest.fixture(scope="module")
def pool():
    with loky.ProcessPoolExecutor(2) as executor:
        yield executor


class Counting(Executor):
    """Claims some workers, runs each task at once, and notes its number of rows."""

    def __init__(self, workers):
        self._max_workers, self.sizes = workers, []

    def submit(self, function, task):
        self.sizes.append(len(task.rows))
        future = Future()
        future.set_result(function(task))
        return future


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("batch_size", [None, 7])
def test_any_number_of_workers_gives_the_same_bits(pool, vectorized, batch_size):
    options = {"vectorized": vectorized, "batch_size": batch_size, "method": Rounds(1500)}
    expected = bits(fit(**options))
    assert bits(fit(executor=pool, **options)) == expected
    for workers in (1, 5):
        with Threads(workers) as threads:
            assert bits(fit(executor=threads, **options)) == expected


def test_a_default_vectorised_batch_is_shared_by_a_rule_that_ignores_the_workers():
    alone, few, many = Regression(), Counting(2), Counting(64)
    shared = [Regression(), Regression()]
    fit(alone, True, method=Rounds(4096))
    for function, executor in zip(shared, (few, many), strict=True):
        fit(function, True, method=Rounds(4096), executor=executor)
        assert sorted(function.sizes) == sorted(alone.sizes)
    assert len(many.sizes) >= 4


@pytest.mark.parametrize(
    ("ask", "read"),
    [
        (po.maximize, lambda mode: mode.point),
        (po.approximate, lambda fitted: fitted.log_evidence),
        (lambda target, **options: po.sample(target, 20, **options), lambda draws: draws["x"]),
        (lambda target, **options: po.infer(target, tol=0.05, **options), lambda p: p.weights),
    ],
    ids=["maximize", "approximate", "sample", "infer"],
)
def test_every_entry_point_takes_workers_and_a_checkpoint(pool, tmp_path, ask, read):
    expected = read(ask(target_of(Regression()), rng=3))
    here, path = Regression(), tmp_path / "run.db"
    spread = ask(target_of(here), rng=3, executor=pool, checkpoint=path)
    replayed = ask(target_of(here), checkpoint=path)
    np.testing.assert_array_equal(read(spread), expected)
    np.testing.assert_array_equal(read(replayed), expected)
    assert here.count <= 6


def test_a_users_gradient_runs_on_workers_and_is_recorded(pool, tmp_path):
    calls = []

    def gradient(x):
        calls.append(x)
        return costly.DESIGN @ (costly.OUTCOME - x @ costly.DESIGN)

    def climb(**options):
        calls.clear()
        density = Regression()
        target = po.from_log_density(density, po.positive(shape=2), gradient=gradient)
        mode = po.maximize(target, method="bfgs", jacobian=True, rng=1, **options)
        return mode.point.tobytes(), len(calls), density.count

    expected, gradients, densities = climb()
    assert min(gradients, densities) > 10
    for options in ({"executor": pool}, {}):
        point, gradients, densities = climb(checkpoint=tmp_path / "run.db", **options)
        assert point == expected
        assert gradients <= 8
        assert densities <= 5


class ThirdParty:
    space = po.Space(po.real(shape=2))
    batch_size = 50

    def __init__(self):
        self.density = Regression()

    def log_density(self, points):
        return self.density(points)


def test_a_third_party_target_is_spread_in_its_own_batch_size(pool):
    target, options = ThirdParty(), {"method": Rounds(), "tol": 0.06, "rng": 1}
    expected = bits(po.infer(target, **options))
    assert max(target.density.sizes) == 50
    assert bits(po.infer(ThirdParty(), executor=pool, **options)) == expected


def test_short_form_takes_a_closure_limits_blas_and_reuses_its_processes(tmp_path, monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "4096")
    density, parent = Regression(), os.getpid()

    def function(x):
        if os.getpid() != parent:
            (tmp_path / str(os.getpid())).write_text(os.environ["OPENBLAS_NUM_THREADS"])
        return density(x)

    assert bits(fit(function, workers=2)) == bits(fit(function, workers=2)) == bits(fit())
    threads = [int(file.read_text()) for file in tmp_path.iterdir()]
    assert 1 <= len(threads) <= 2
    assert sum(threads) <= max(2, loky.cpu_count())


def test_data_in_a_closure_travels_a_few_times_however_many_tasks_there_are(pool, tmp_path):
    data, density = costly.Travelled(str(tmp_path / "log")), Regression()
    posterior = fit(lambda x: data and density(x), executor=pool, method=Rounds(10))
    assert posterior.evaluations >= 400
    assert len((tmp_path / "log").read_text().split()) <= 8


def test_tasks_are_few_when_points_are_cheap_and_small_when_they_are_costly():
    cheap, slow = Counting(2), Counting(2)
    fit(executor=cheap, method=Rounds(1000))
    assert len(cheap.sizes) < 20
    with pytest.warns(po.ConvergenceWarning):
        fit(Regression(pause=0.02), executor=slow, method=Rounds(16), max_evaluations=16)
    assert max(slow.sizes) <= 5
    assert slow.sizes[-1] == 1


class Awkward(Exception):
    def __init__(self, code, lock):
        super().__init__(f"solver failed with code {code}")
        self.lock = lock


@pytest.mark.parametrize("kind", [KeyError, Awkward])
@pytest.mark.parametrize("in_threads", [False, True])
def test_an_exception_comes_back_with_its_traceback_and_the_parameters(pool, kind, in_threads):
    def my_solver(x):
        raise KeyError("code 7") if kind is KeyError else Awkward(7, threading.Lock())

    with Threads(2) as threads, pytest.raises(kind, match="code 7") as caught:
        fit(my_solver, executor=threads if in_threads else pool)
    assert "x=[" in caught.value.__notes__[0]
    assert "in my_solver" in "".join(traceback.format_exception(caught.value))


def test_a_function_that_cannot_be_pickled_says_what_to_do(pool):
    lock, density = threading.Lock(), Regression()

    def function(x):
        with lock:
            return density(x)

    with pytest.raises(po.TargetError, match=r"cannot be pickled.*ThreadPoolExecutor"):
        fit(function, executor=pool)
    with Threads(2) as threads:
        assert bits(fit(function, executor=threads)) == bits(fit())


def test_the_standard_process_pool_takes_importable_functions_and_explains_lambdas():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert bits(fit(executor=executor)) == bits(fit())
        with pytest.raises(po.TargetError, match=r"cannot be pickled.*workers=N"):
            fit(lambda x: -x @ x, executor=executor)


def test_module_data_that_the_workers_never_saw_is_noticed(pool, monkeypatch):
    fit(executor=pool)
    monkeypatch.setattr(costly, "OUTCOME", costly.OUTCOME + 0.1)
    with pytest.raises(po.TargetError, match=r"here but .* on a worker"):
        fit(executor=pool)


def test_our_own_dead_worker_is_replaced(tmp_path):
    assert bits(fit(costly.dying_once(tmp_path / "died"), workers=1)) == bits(fit())
    assert (tmp_path / "died").exists()


def test_a_function_that_always_kills_its_worker_ends_the_run():
    with pytest.raises(BrokenExecutor, match="A worker process died"):
        fit(Regression(at=1, trouble=costly.kill_this_process), workers=1)


def test_a_users_broken_pool_ends_the_run_and_the_checkpoint_resumes_it(tmp_path):
    path, function = tmp_path / "run.db", costly.dying_once(tmp_path / "died")
    with loky.ProcessPoolExecutor(1) as executor, pytest.raises(BrokenExecutor, match="checkpoint"):
        fit(function, executor=executor, checkpoint=path, method=Rounds(20))
    again = Regression()
    resumed = fit(again, checkpoint=path, method=Rounds(20))
    assert bits(resumed) == bits(fit(method=Rounds(20)))
    assert again.count <= resumed.evaluations - 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be a whole number"),
        ({"workers": True}, "workers must be a whole number"),
        ({"executor": 4}, "give workers=N"),
        ({"executor": Threads}, "must be a concurrent.futures.Executor"),
        ({"executor": Counting(1), "workers": 2}, "not both"),
        ({"batch_size": 0.5}, "batch_size must be a whole number"),
        ({"checkpoint": True}, "path of a file"),
        ({"checkpoint": ""}, "path of a file"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(po.TargetError, match=message):
        fit(**options)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "loky", None)
    with pytest.raises(ModuleNotFoundError, match="pip install loky"):
        fit(workers=2)
