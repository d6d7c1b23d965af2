"""Leave-one-out, against closed forms."""

import pickle
import tracemalloc

import numpy as np
import pytest
from regression import Regression
from scipy import special, stats

import posteriori as po


def misses(estimate, truth):
    return np.abs(estimate.value - truth) / estimate.error


def test_it_covers_a_conjugate_regression_at_every_point_an_outlier_included():
    points, totals = [], []
    for seed in range(24):
        model = Regression.simulated(seed, count=20, dim=1 + seed % 4)
        found, truth = po.infer(model.target(), rng=seed).loo(), model.loo()
        assert found.converged
        assert 0 in found.refitted
        assert len(found.refitted) < 10
        assert found.pointwise.error.max() < 0.03
        points += [*misses(found.pointwise, truth)]
        totals.append(misses(found.elpd, truth.sum()))
        assert found.se == pytest.approx(np.sqrt(20 * truth.var()), rel=0.01)
    assert np.mean(np.array(points) < 2) > 0.93
    assert max(*points, *totals) < 6


@pytest.mark.parametrize("method", ["tempering", "importance", "grid"])
def test_it_serves_every_kind_of_sample(method):
    model = Regression.simulated(1, dim=1, outlier=False)
    found = po.infer(model.target(), method=method, rng=0, tol=0.02).loo()
    assert misses(found.pointwise, model.loo()).max() < 5


def test_a_scalar_function_gives_the_same():
    model = Regression.simulated(2, dim=1)
    assert (
        misses(po.infer(model.target(vectorized=False), rng=0).loo().pointwise, model.loo()).max()
        < 5
    )


def test_a_refit_needs_no_proper_prior():
    y = np.array([0.3, -0.5, 0.1, 0.9, 14.0])
    target = po.from_likelihood(
        lambda mu: stats.norm.logpdf(y, mu[:, None]),
        {"mu": po.flat()},
        vectorized=True,
        pointwise=True,
    )
    found = po.infer(target, rng=0).loo()
    assert 4 in found.refitted
    assert misses(found.pointwise, stats.norm.logpdf(y, (y.sum() - y) / 4, 1.25**0.5)).max() < 4


def test_an_observation_that_is_a_wall_is_refitted():
    """Its weights are all alike, and the mass that it cuts off has no point."""
    y = np.append(np.linspace(0.1, 1, 19), 1.05)
    target = po.from_likelihood(
        lambda top: stats.uniform.logpdf(y, 0, top[:, None]),
        {"top": stats.pareto(2, scale=0.5)},
        vectorized=True,
        pointwise=True,
    )
    found = po.infer(target, rng=0).loo()
    assert found.refitted == (19,)
    truth = np.log(21 / 22) - 22 * np.log(1.05)
    assert misses(found.pointwise[19], truth) < 4


def test_a_parameter_that_only_one_observation_sees_is_in_doubt():
    def terms(a, b):
        return stats.norm.logpdf([0.0, 1.0, 2.0], np.column_stack([a, a, b]))

    target = po.from_likelihood(
        terms, {"a": po.flat(), "b": po.flat()}, vectorized=True, pointwise=True
    )
    with pytest.warns(po.ConvergenceWarning, match="Without observation 2.*improper"):
        found = po.infer(target, rng=0).loo()
    assert found.pointwise.error[2] == found.elpd.error == np.inf


def test_a_loaded_posterior_takes_a_function_and_names_what_it_cannot_refit(tmp_path):
    model = Regression.simulated(3)
    po.infer(model.target(), rng=0).save(tmp_path / "post.npz")
    loaded = po.load(tmp_path / "post.npz")
    with pytest.raises(po.TargetError, match="Give loo a function"):
        loaded.loo()
    with pytest.warns(po.ConvergenceWarning, match="observations? 0.*too far"):
        found = loaded.loo(model.terms, vectorized=True)
    assert not found.converged
    assert np.median(misses(found.pointwise, model.loo())) < 2


def test_a_function_lets_a_summed_likelihood_refit():
    model = Regression.simulated(4)
    priors = model.target().priors.declared
    target = po.from_likelihood(lambda **v: model.terms(**v).sum(1), priors, vectorized=True)
    post = po.infer(target, rng=0)
    with pytest.raises(po.TargetError, match="pointwise=True"):
        post.loo()
    found = post.loo(model.terms, vectorized=True)
    assert 0 in found.refitted
    assert misses(found.pointwise, model.loo()).max() < 5


def test_refits_stop_at_their_limit():
    with pytest.warns(po.ConvergenceWarning, match="Raise max_refits"):
        found = po.infer(Regression.simulated(0).target(), rng=0).loo(max_refits=0)
    assert found.refitted == ()


def test_data_that_changed_after_the_fit_are_noticed():
    model = Regression.simulated(0)
    post = po.infer(model.target(), rng=0)
    model.y[3] += 0.01
    for question in (post.loo, post.sensitivity, lambda: post.best_fit):
        with pytest.raises(po.TargetError, match="changed since it was fitted"):
            question()


def test_a_posterior_pickles_without_its_model():
    post = po.infer(po.from_log_density(lambda x: -x * x, po.real(), vectorized=True), rng=0)
    twin = pickle.loads(pickle.dumps(post))
    assert twin.sd("x").value == post.sd("x").value
    with pytest.raises(po.TargetError, match="no longer has"):
        _ = twin.best_fit


def test_memory_is_bounded_at_a_hundred_thousand_observations():
    y = np.random.default_rng(0).standard_normal(100_000)
    target = po.from_likelihood(
        lambda mu: -0.5 * (y - mu[:, None]) ** 2,
        {"mu": stats.norm()},
        vectorized=True,
        pointwise=True,
    )
    post = po.infer(target, rng=0)
    tracemalloc.start()
    found = post.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    truth = (
        stats.norm.logpdf(y, (y.sum() - y) / len(y), np.sqrt(1 + 1 / len(y)))
        + np.log(2 * np.pi) / 2
    )
    assert np.abs(found.pointwise.value - truth).max() < 1e-5
    assert found.effective_parameters == pytest.approx(1, abs=0.02)


def test_it_sums_over_integers():
    y = np.array([3, 5, 4, 6, 2, 9])
    target = po.from_likelihood(
        lambda n: stats.binom.logpmf(y, n[:, None], 0.4),
        {"n": po.integer(0, 60)},
        vectorized=True,
        pointwise=True,
    )
    terms = stats.binom.logpmf(y, np.arange(61)[:, None], 0.4)
    truth = [
        special.logsumexp(terms.sum(1)) - special.logsumexp(np.delete(terms, i, 1).sum(1))
        for i in range(6)
    ]
    assert po.infer(target, rng=0).loo().pointwise.value == pytest.approx(truth, abs=1e-10)


@pytest.mark.parametrize(
    ("function", "vectorized", "words"),
    [
        (lambda mu: -(mu**2), False, "Leave out the sum"),
        (lambda mu: -(mu**2), True, "Leave out the sum"),
        (lambda mu: -np.ones((50, len(mu))), True, "batch axis"),
        (lambda mu: None, False, "not an array of real numbers"),
    ],
)
def test_terms_that_are_not_pointwise_are_refused(function, vectorized, words):
    target = po.from_likelihood(
        function, {"mu": stats.norm()}, vectorized=vectorized, pointwise=True
    )
    with pytest.raises(po.TargetError, match=words):
        po.infer(target, rng=0)


def fit_of(y, mean):
    target = po.from_likelihood(
        lambda sd: stats.norm.logpdf(y, mean, sd[:, None]),
        {"sd": stats.lognorm(0.01)},
        vectorized=True,
        pointwise=True,
    )
    return po.infer(target, rng=0)


def test_compare_ranks_and_stacks():
    rng = np.random.default_rng(0)
    y = rng.normal(np.repeat([-4, 4], [70, 30]))
    fits = {"right": fit_of(y, 4), "far": fit_of(y, 30), "left": fit_of(y, -4)}
    table = po.compare(fits | {"far": fits["far"].loo()})
    assert [*table] == ["left", "right", "far"]
    assert [row["weight"] for row in table.values()] == pytest.approx([0.7, 0.3, 0], abs=0.01)
    gaps = fits["right"].loo().pointwise.value - fits["left"].loo().pointwise.value
    assert table["right"]["difference"].value == pytest.approx(gaps.sum())
    assert table["right"]["difference_se"] == pytest.approx(10 * gaps.std())
    assert table["left"]["log_evidence"] is fits["left"].log_evidence
    assert table.to_pandas().loc["left", "difference"] == 0
    assert repr(table).splitlines()[1].startswith("left")


def test_compare_refuses_models_of_other_data():
    with pytest.raises(po.TargetError, match="same observations"):
        po.compare({"a": fit_of(np.zeros(5), 0), "b": fit_of(np.zeros(6), 0)})
    with pytest.raises(po.TargetError, match="by name"):
        po.compare([fit_of(np.zeros(5), 0)])


def test_a_scalar_function_may_refuse_a_point_with_a_bare_infinity():
    y = np.array([0.3, 0.1, 0.9, 0.4, 9.0])

    def terms(mu):
        return -np.inf if mu < 0 else -0.5 * (y - mu) ** 2

    found = po.infer(po.from_likelihood(terms, {"mu": stats.norm()}, pointwise=True), rng=0).loo()
    same = po.infer(
        po.from_likelihood(terms, {"mu": stats.halfnorm()}, pointwise=True), rng=0
    ).loo()
    assert 4 in found.refitted
    assert found.converged
    assert found.pointwise.value == pytest.approx(same.pointwise.value, abs=0.02)
