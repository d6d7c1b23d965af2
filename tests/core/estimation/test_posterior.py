import functools
import pickle

import numpy as np
import pytest
from handmade import (
    DESIGNS,
    LOG_EVIDENCE,
    MU,
    RATE,
    TARGET,
    chained,
    errors_off,
    from_draws,
    independent,
    replicated,
    ruled,
    same,
)
from scipy import optimize, stats

import posteriori as po


@pytest.fixture(scope="module", params=DESIGNS)
def post(request):
    return request.param(1)


def shortest(distribution, mass):
    def length(below):
        return distribution.ppf(below + mass) - distribution.ppf(below)

    options = {"xatol": 1e-12}
    below = optimize.minimize_scalar(length, bounds=(0, 1 - mass), options=options).x
    return distribution.ppf([below, below + mass])


RATE_HDI = shortest(RATE, 0.9)
QUESTIONS = {
    "mean": (lambda p: p.mean("rate"), RATE.mean()),
    "sd": (lambda p: p.sd("rate"), RATE.std()),
    "function": (lambda p: p.mean(lambda mu, rate: mu * rate, vectorized=True), 1.5),
    "jump": (lambda p: p.mean(lambda mu: 2.0 * (mu > 1), vectorized=True), 2 * MU.sf(1)),
    "covariance": (lambda p: p.cov(), np.diag([MU.var(), RATE.var()])),
    "quantile": (lambda p: p.quantile("rate", [0.1, 0.95]), RATE.ppf([0.1, 0.95])),
    "interval": (lambda p: p.interval("mu", 0.8)[0], MU.ppf(0.1)),
    "hdi low": (lambda p: p.hdi("rate", 0.9)[0], RATE_HDI[0]),
    "hdi high": (lambda p: p.hdi("rate", 0.9)[1], RATE_HDI[1]),
    "probability": (lambda p: p.probability(lambda mu: mu > 2, vectorized=True), MU.sf(2)),
    "predictive density": (
        lambda p: p.log_predictive_density(lambda mu: -0.5 * (2 - mu) ** 2 - 5000, vectorized=True),
        stats.norm(0.9, np.sqrt(1.9)).logpdf(2) + 0.5 * np.log(2 * np.pi) - 5000,
    ),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_answers_match_closed_forms(post, question):
    ask, truth = QUESTIONS[question]
    found = ask(post)
    assert errors_off(found, truth) < 4
    assert np.max(found.error) < 0.06


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(independent, n=1500),
        functools.partial(replicated, n=64),
        functools.partial(chained, steps=600),
    ],
    ids=["independent", "replicated", "chained"],
)
def test_two_errors_hold_the_truth(make):
    posts = [make(seed) for seed in range(60)]
    for name, (ask, truth) in QUESTIONS.items():
        found = [ask(post) for post in posts]
        misses = np.array([np.abs(f.value - truth) / f.error for f in found])
        assert (misses < 2).mean() >= 0.85, name
        assert np.sqrt(np.mean(misses**2)) > 0.3, f"the errors of {name} are needlessly wide"


@pytest.mark.parametrize("make", [independent, replicated, ruled])
def test_evidence(make):
    assert errors_off(make(2).log_evidence, LOG_EVIDENCE) < 4


def test_chains_and_plain_draws_have_no_evidence():
    assert chained(1).log_evidence is None
    assert from_draws(np.arange(50.0)).log_evidence is None


def test_flat_priors_have_no_evidence_however_it_is_offered():
    target = po.from_likelihood(lambda a, b: -(a**2) - b**2, {"a": po.flat(), "b": stats.norm()})
    post = independent(1, 500, target)
    assert post.log_evidence is None
    assert post.annotated(log_evidence=po.Estimate(1, 0.1)).log_evidence is None


@pytest.mark.parametrize(
    ("distribution", "mass"), [(stats.expon(), 0.9), (stats.beta(3, 1), 0.5), (stats.t(2), 0.95)]
)
def test_hdi_at_a_bound_and_in_heavy_tails(distribution, mass):
    truth = shortest(distribution, mass)
    for seed in range(5):
        low, high = from_draws(distribution.rvs(8000, random_state=seed)).hdi("x", mass)
        assert max(errors_off(low, truth[0]), errors_off(high, truth[1])) < 4
        assert max(low.error, high.error) < 0.08 * np.ptp(truth)


def test_hdi_admits_that_either_of_two_equal_peaks_may_hold_it():
    rng = np.random.default_rng(0)
    low, _ = from_draws(rng.normal(np.tile([-10, 10], 4000))).hdi("x", 0.3)
    assert low.error > 9


def test_quantiles_beyond_the_points_have_no_error_bar():
    post = independent(1, 200)
    assert post.hdi("mu", 0.9999)[0].error == np.inf
    assert from_draws(np.arange(100.0)).quantile("x", 1e-6).error == np.inf


def test_draws_and_predictions(post):
    draws = post.draws(3000, rng=1)
    assert stats.kstest(draws["rate"], RATE.cdf).statistic < 0.035
    assert abs(np.corrcoef(draws["mu"][1:], draws["mu"][:-1])[0, 1]) < 0.07
    assert np.array_equal(draws["mu"], post.draws(3e3, rng=1)["mu"])
    for vectorized in (False, True):
        new = post.predict(lambda mu, rng: rng.normal(mu), 5000, rng=2, vectorized=vectorized)
        assert new.shape == (5000,)
        assert stats.kstest(new, stats.norm(0.9, np.sqrt(1.9)).cdf).statistic < 0.035


def test_draws_from_a_rule_do_not_repeat():
    assert len(np.unique(ruled(1).draws(50_000, rng=1)["mu"])) == 50_000
    uneven = ruled(1).with_priors({"mu": stats.norm(0, 1)})
    for n in (4000, 50_000):
        assert len(np.unique(uneven.draws(n, rng=1)["mu"])) > 0.99 * n


def test_functions_as_people_write_them():
    post = from_draws(np.random.default_rng(0).normal(size=(500, 2)))
    expected, buffer = post.mean(lambda x: np.exp(x)), np.empty(2)

    def editing(theta):
        theta[:] = np.exp(theta)
        return theta

    for function in (
        np.exp,
        editing,
        lambda x: np.exp(x, out=buffer),
        lambda x: [np.exp(x[0]), np.exp(x[1])],
        lambda **values: np.exp(values["x"]),
        functools.partial(lambda x, scale: np.exp(scale * x), scale=1),
    ):
        assert np.allclose(post.mean(function).value, expected.value, rtol=1e-14)
    assert same(post.mean("x[1]"), post.mean("x")[1])
    assert post.quantile("x", [0.1, 0.5, 0.9]).value.shape == (3, 2)


def test_fixed_parameters_reach_functions():
    params = {"a": po.real(), "b": po.real(), "k": 3}
    post = independent(1, 500, po.from_log_density(lambda a, b, k: -(a**2) - b**2, params))
    assert float(post.mean("k")) == 3
    assert float(post.sd("k")) == 0
    for vectorized in (False, True):
        found = post.mean(lambda a, k: a * k, vectorized=vectorized)
        assert float(found) == pytest.approx(3 * float(post.mean("a")))


def test_an_angle_is_summarised_round_its_mean_direction():
    angles = np.random.default_rng(0).normal(0.05, 0.3, 4000) % (2 * np.pi)
    post = from_draws(angles, po.circular())
    assert errors_off(post.mean("x"), 0.05) < 4
    assert errors_off(post.interval("x")[0], 0.05 - 1.96 * 0.3) < 4


def test_the_diagonal_of_a_correlation_matrix_is_exact():
    target = po.from_log_density(lambda r: 0.0, {"r": po.correlation(2)})
    post = po.Posterior.from_samples(target, np.random.default_rng(0).normal(size=(20_000, 1)))
    assert po.Stop().shortfall(post) < 1
    assert not po.Stop().doubts(post)
    assert np.abs(post.cov().value[0]).max() < 1e-20
    assert repr(post).splitlines()[3].split() == ["r[0,0]", "1", "0", "1", "1", "1", "0"]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda p: p.mean("rat"), "Did you mean 'rate'"),
        (lambda p: p.mean(lambda sigma: sigma), "no parameter 'sigma'"),
        (lambda p: p.mean(3), "name or a function"),
        (lambda p: p.mean(lambda mu: np.log(mu)), "NaN at mu=-"),
        (lambda p: p.mean(lambda mu: None), "real numbers"),
        (lambda p: p.mean(lambda mu: [1] * (1 + int(mu > 1))), "same shape"),
        (lambda p: p.mean(lambda mu: mu.sum(), vectorized=True), "leading batch axis"),
        (lambda p: p.probability(lambda mu: mu), "true or false"),
        (lambda p: p.quantile("mu", 95), "between 0 and 1"),
        (lambda p: p.interval("mu", 1), "between 0 and 1"),
        (lambda p: p.hdi("mu", "95%"), "between 0 and 1"),
        (lambda p: p.hdi("mu", [0.5, 0.9]), "one mass"),
        (lambda p: p.summary(levels=[5, 95]), "between 0 and 1"),
        (lambda p: p.draws(0), "at least 1"),
        (lambda p: p.draws(2.5), "whole number"),
        (lambda p: p.derive(mu=lambda rate: rate), "name of its own"),
        (lambda p: p.derive(lambda rate: rate), "Give each quantity a name"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(po.TargetError, match=message):
        ask(independent(1, 200))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: po.Posterior.from_samples(TARGET, np.zeros((5, 3))), "dim = 2"),
        (lambda: po.Posterior.from_samples(TARGET, np.zeros((5, 2)), np.zeros(4)), "as many"),
        (lambda: po.Posterior.from_samples(TARGET, np.zeros((1, 2)), [np.nan]), "NaN"),
        (lambda: po.Posterior.from_samples(TARGET, np.zeros((1, 2)), [-np.inf]), "zero at"),
        (
            lambda: po.Posterior.from_replicates(TARGET, np.zeros((1, 1, 2)), [[0]]),
            "two replicates",
        ),
        (lambda: po.Posterior.from_chains(TARGET, np.zeros((2, 4, 2))), "4 steps"),
        (lambda: po.Posterior.from_rule(TARGET, np.zeros((2, 2)), [0, 0], [0]), "Rivals"),
    ],
)
def test_bad_points(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_posterior_from_a_rule_can_be_pickled():
    post = ruled(1).derive(twice=lambda mu: 2 * mu)
    assert repr(pickle.loads(pickle.dumps(post))) == repr(post)
