"""Models as people write them: their containers, their NumPy settings and their Python."""

import functools
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posteriori as po

MASKED = np.ma.masked_equal([4.1, 5.2, -99, 4.7, 5.6, -99, 4.9], -99)
SEEN = MASKED.compressed()


class Metres(np.ndarray):
    """An array with a unit, which is lost if it becomes a bare one."""

    def in_centimetres(self):
        return 100 * np.asarray(self)


def constructed(constructor, f, fixed, **options):
    mu = po.real() if constructor is po.from_log_density else stats.norm(0, 1e4)
    return constructor(f, {"mu": mu, "y": fixed}, **options)


def squares(mu, y):
    return -0.5 * np.sum((y - np.asarray(mu)[..., None]) ** 2, axis=-1)


CONTAINERS = {
    "masked": (MASKED, lambda y: y),
    "masked nan": (np.ma.masked_invalid(MASKED.filled(np.nan)), lambda y: y),
    "units": ((SEEN / 100).view(Metres), lambda y: y.in_centimetres()),
    "series": (pd.Series(MASKED.filled(np.nan)), lambda y: y.dropna().to_numpy()),
    "frame": (pd.DataFrame({"value": SEEN, "site": [*"abcde"]}), lambda y: y["value"].to_numpy()),
}


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("constructor", [po.from_log_density, po.from_likelihood])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_fixed_value_keeps_its_class(kind, constructor, vectorized, tmp_path):
    fixed, read = CONTAINERS[kind]
    target = constructed(
        constructor, lambda mu, y: squares(mu, read(y)), fixed, vectorized=vectorized
    )
    post = po.infer(target, rng=0, checkpoint=tmp_path / "run")
    assert post.mean("mu").value == pytest.approx(SEEN.mean(), abs=1e-3)
    total = post.mean(lambda mu, y: read(y).sum(axis=-1) + 0 * mu, vectorized=vectorized)
    assert total.value == pytest.approx(SEEN.sum())


def test_a_saved_posterior_keeps_a_mask_and_owns_up_to_what_it_cannot_keep(tmp_path):
    fixed = {"mu": stats.norm(), "y": MASKED, "table": CONTAINERS["frame"][0]}
    po.infer(po.from_likelihood(lambda mu, y, table: 0.0, fixed), rng=0).save(tmp_path / "a")
    po.load(tmp_path / "a").save(tmp_path / "b")
    loaded = po.load(tmp_path / "b")
    assert loaded.mean(lambda y: y.sum()).value == pytest.approx(SEEN.sum())
    with pytest.raises(po.TargetError, match="'table' was not saved"):
        loaded.mean(lambda table: len(table))


def test_a_masked_result_is_not_read_from_under_its_mask():
    post = po.infer(constructed(po.from_log_density, squares, MASKED), rng=0)
    with pytest.raises(po.TargetError, match="NaN"):
        post.mean(lambda mu, y: y - mu)


X = np.linspace(1, 10, 12)
Y = np.sqrt(3 * X) + np.random.default_rng(5).normal(0, 0.3, 12)
TABLE = pd.DataFrame({"x": X, "y": Y})


def skipping_sum(k):
    return -0.5 * np.nansum(((Y - np.sqrt(np.asarray(k)[..., None] * X)) / 0.3) ** 2, axis=-1)


def pandas_sum(k):
    return -0.5 * np.sum(((TABLE["y"] - np.sqrt(k * TABLE["x"])) / 0.3) ** 2)


@pytest.mark.parametrize(
    ("function", "vectorized", "options"),
    [(pandas_sum, False, {}), (skipping_sum, True, {}), (skipping_sum, False, {"workers": 2})],
)
@pytest.mark.slow
def test_a_sum_that_skips_nan_is_in_doubt_even_when_replayed(
    function, vectorized, options, tmp_path
):
    target = po.from_likelihood(function, {"k": stats.norm(3, 1)}, vectorized=vectorized)
    for _ in range(2):
        with pytest.warns(po.ConvergenceWarning, match="makes a NaN at k=-"):
            post = po.infer(target, rng=1, checkpoint=tmp_path / "run", tol=0.05, **options)
        assert "hidden_nan" in [doubt.code for doubt in post.diagnostics]


@pytest.mark.parametrize("call", [po.maximize, po.approximate, functools.partial(po.sample, n=50)])
def test_every_entrance_notices_a_skipped_nan(call):
    target = po.from_likelihood(skipping_sum, {"k": stats.norm(-1, 1)})
    with pytest.warns(po.ConvergenceWarning, match="makes a NaN"):
        call(target, rng=1)


def onset(start):
    return -0.5 * np.sum(
        (np.where(start < X, np.sqrt(X - start), 0) - np.sqrt(np.fmax(X - 4, 0))) ** 2
    )


def test_a_discarded_branch_gets_numpys_warning_and_no_doubt():
    target = po.from_likelihood(onset, {"start": stats.norm(4, 0.5)})
    with pytest.warns(RuntimeWarning, match="Invalid value .* where the posterior has mass"):
        assert po.infer(target, rng=1).converged
    with np.errstate(invalid="ignore"):
        assert po.infer(target, rng=1).converged
    muted = np.errstate(invalid="ignore")(onset)
    assert po.infer(po.from_likelihood(muted, {"start": stats.norm(4, 0.5)}), rng=1).converged


def test_a_nan_that_is_skipped_only_where_there_is_no_mass_is_harmless():
    target = po.from_likelihood(skipping_sum, {"k": stats.norm(3, 0.2)}, vectorized=True)
    assert po.infer(target, rng=1).converged


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dim", [1, 3])
def test_numpy_may_be_set_to_raise(dim, seed, tmp_path):
    def log_likelihood(mu, sigma):
        return stats.norm.logpdf(SEEN, mu.sum(1, keepdims=True), sigma[:, None]).sum(1)

    def analysis():
        priors = {"mu": po.iid(stats.norm(0, 5), dim), "sigma": stats.halfnorm(0, 2)}
        post = po.infer(
            target := po.from_likelihood(log_likelihood, priors, vectorized=True), rng=seed
        )
        post.save(tmp_path / "post")
        other = po.load(tmp_path / "post").with_priors({"sigma": stats.halfnorm(0, 1.8)})
        answers = post, post.hdi("sigma"), post.draws(9, rng=0), po.bayes_factor(post, other)
        return str(
            [
                *answers,
                po.approximate(target, rng=0),
                post.log_predictive_density(lambda mu: -1e4 * mu[0] ** 2),
            ]
        )

    with np.errstate(all="raise"):
        strict = analysis()
        assert set(np.geterr().values()) == {"raise"}
    assert strict == analysis()


def test_annotations_are_never_evaluated():
    def log_likelihood(mu: Unknown, theta: Unknown) -> Unknown:  # noqa: F821
        return -((theta - 1) ** 2) / 2

    def child(mu: Unknown):  # noqa: F821
        return stats.norm(mu, 1)

    def double(mu: Unknown):  # noqa: F821
        return 2 * mu

    class Method:
        def maximize(self, target: Unknown, *, rng, start=None):  # noqa: F821
            raise NotImplementedError

    post = po.infer(po.from_likelihood(log_likelihood, {"mu": stats.norm(), "theta": child}), rng=1)
    assert post.mean(double).value == pytest.approx(2 / 3, abs=0.01)
    po.register("annotated", Method)
    po.unregister("annotated")


def run_script(text, folder):
    (folder / "script.py").write_text(text)
    return subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)


def test_unused_lazy_imports_reach_the_workers(tmp_path):
    script = """
import posteriori as po
lazy import xml.sax.saxutils
lazy from statistics import fmean
def log_density(x): return -fmean([x, x]) ** 2 * len(xml.sax.saxutils.escape("a"))
print(po.infer(po.from_log_density(log_density, po.real()), rng=1, workers=2).converged)
"""
    assert run_script(script, tmp_path).stdout.split() == ["True"]


@pytest.mark.parametrize("start", ["None", "multiprocessing.get_context('spawn')"])
def test_a_pool_without_a_main_guard_is_told_so(start, tmp_path):
    script = f"""
import concurrent.futures, multiprocessing, posteriori as po
def log_density(x): return -x * x
with concurrent.futures.ProcessPoolExecutor(1, {start}) as pool:
    po.infer(po.from_log_density(log_density, po.real()), executor=pool)
"""
    last = run_script(script, tmp_path).stderr.split("BrokenProcessPool: ")[-1]
    assert '__name__ == "__main__"' in last
    assert "memory" not in last


def test_a_pandas_column_in_a_vectorised_function_gets_a_hint():
    def log_density(k):
        return -((TABLE["y"] - k[:, None] * TABLE["x"]) ** 2).sum(axis=-1)

    with pytest.raises(po.TargetError, match=r"to_numpy\(\)"):
        po.infer(po.from_log_density(log_density, {"k": po.real()}, vectorized=True), rng=0)


@pytest.mark.parametrize(
    ("function", "vectorized"),
    [
        (lambda x: (-x * x, 2 * x), False),
        (lambda x: (-x * x, np.ones(3)), False),
        (lambda x: [(-value * value, value) for value in x], True),
    ],
)
def test_blobs_get_a_hint(function, vectorized):
    with pytest.raises(po.TargetError, match=r"blobs.*derive"):
        po.infer(po.from_log_density(function, po.real(), vectorized=vectorized), rng=0)


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_histogram_is_a_prior(seed):
    counts, edges = np.histogram(np.random.default_rng(2).normal(1, 0.5, 500), 50)
    prior = stats.rv_histogram((counts, edges), density=False)
    masses = counts / counts.sum() * np.diff(stats.norm.cdf(edges, 2.2, 0.3)) / np.diff(edges)
    target = po.from_likelihood(lambda x: stats.norm.logpdf(2.2, x, 0.3), prior, vectorized=True)
    with warnings.catch_warnings(action="error"):
        evidence = po.infer(target, rng=seed).log_evidence
    assert evidence.value == pytest.approx(np.log(masses.sum()), abs=4 * evidence.error)
