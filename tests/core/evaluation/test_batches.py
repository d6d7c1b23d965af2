import sys
import threading
import tracemalloc

import numpy as np
import pytest
from costly import Regression, Rounds, fit
from scipy import stats

import posteriori as po

ROWS = 250_000
Y = np.random.default_rng(0).normal(size=ROWS)
WEIGHTS = np.full(ROWS, 1 / ROWS)
FORMULAS = {
    "numpy": lambda mu: -10 * ((Y - mu[:, None]) ** 2).mean(-1),
    "scipy": lambda mu: 20 * stats.norm.logpdf(Y, mu[:, None]).mean(-1),
    "operators alone": lambda mu: -10 * ((Y - mu[:, None]) ** 2 @ WEIGHTS),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_batch_does_not_multiply_large_data_out_of_memory(name):
    target = po.from_log_density(FORMULAS[name], {"mu": po.real()}, vectorized=True)
    tracemalloc.start()
    try:
        po.infer(target, method=Rounds(100), tol=0.3, rng=1)
        assert tracemalloc.is_tracing()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # One array for a whole batch would be 200 MB, and a formula holds several.
    assert peak < (400e6 if name == "scipy" else 100e6)


def test_a_cheap_function_keeps_large_calls_whatever_its_fixed_overhead():
    sizes, table = [], np.linspace(-9, 9, 1_000_000)

    def density(x):
        sizes.append(len(x))
        return stats.norm.logpdf(np.interp(x, table, table), 0, 0.2).sum(-1)

    fit(density, True, method=Rounds(20_000))
    assert max(sizes) == 4096


def test_compiling_for_a_new_shape_is_not_taken_for_a_batchs_memory():
    density, compiled = Regression(), {}

    def jitted(x):
        if x.shape not in compiled:
            compiled[x.shape] = [(lambda: bytearray(1000))() for _ in range(5000)]
        return density(x)

    fit(jitted, True, method=Rounds(5000))
    assert max(density.sizes) == 1024


def test_batch_size_sets_the_calls():
    density = Regression()
    fit(density, True, method=Rounds(5000), batch_size=3000)
    assert density.sizes[:2] == [3000, 2000]


def test_other_threads_allocations_do_not_change_the_calls():
    quiet, noisy = Regression(), Regression()

    def disturbed(x):
        other = threading.Thread(
            target=lambda: (np.ones((len(x), 20_000 // len(x) + 1)), bytes(500_000))
        )
        other.start()
        other.join()
        return noisy(x)

    fit(quiet, True, method=Rounds(5000))
    fit(disturbed, True, method=Rounds(5000))
    assert noisy.sizes == quiet.sizes


def test_a_debuggers_tracer_is_put_back():
    def tracer(*_):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        fit(None, True)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert not tracemalloc.is_tracing()
