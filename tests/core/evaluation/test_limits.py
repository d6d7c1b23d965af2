"""Requests that are too large are refused at once, or served in bounded memory."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori_plugins.approximation import rqmc


def normal(dim):
    return po.from_log_density(lambda x: -0.5 * (x * x).sum(1), po.real(dim), vectorized=True)


def with_peak(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "make",
    [
        lambda: po.real(shape=10**9),
        lambda: po.interval(0, 1, shape=(10**5, 10**5)),
        lambda: po.simplex(10**10),
        lambda: po.lkj(10**5),
        lambda: po.iid(stats.norm(), 10**9),
        lambda: po.iid(stats.dirichlet(np.ones(1000)), 10**6),
        lambda: po.sample(normal(1), 10**12),
        lambda: po.infer(normal(1), rng=0).draws(10**12),
        lambda: po.approximate(normal(1), rng=0).draws(10**12),
    ],
)
def test_a_huge_request_is_refused(make):
    with pytest.raises(po.TargetError, match="the limit is"):
        make()


def test_a_file_that_declares_a_huge_array_is_refused(tmp_path):
    po.infer(normal(1), rng=0).save(tmp_path / "sound")
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "sound") as old, zipfile.ZipFile(tmp_path / "huge", "w") as new:
        for name in old.namelist():
            new.writestr(name, header.getvalue() if "weights" in name else old.read(name))
    with pytest.raises(po.FileFormatError, match="declares the shape"):
        po.load(tmp_path / "huge")


def test_a_tol_past_the_limit_on_memory_is_named_as_that(monkeypatch):
    monkeypatch.setattr(rqmc, "MOST_NUMBERS", numbers := 3_000_000)
    with pytest.warns(po.ConvergenceWarning, match="Raise tol"):
        post, peak = with_peak(lambda: po.infer(normal(30), tol=1e-4, rng=0))
    assert [doubt.code for doubt in post.diagnostics] == ["tolerance"]
    assert peak < 8 * 8 * numbers


def test_many_draws_from_a_grid_take_bounded_memory():
    post = po.infer(normal(2), rng=0)
    draws, peak = with_peak(lambda: post.draws(4_000_000, rng=0)["x"])
    assert peak < 8 * draws.nbytes
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [[0, 0], [1, 1]], atol=0.003)
