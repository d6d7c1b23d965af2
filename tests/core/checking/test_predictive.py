"""Prior and posterior predictive checks, prior sensitivity and the best fit."""

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po


def normal_mean(prior_sd=1.0, y=1.0, noise=1.0, extra=0):
    """One observation of mu, beside so many parameters that nothing observes."""
    priors = {"mu": stats.norm(0, prior_sd)} | {f"z{i}": stats.norm() for i in range(extra)}
    return po.from_likelihood(
        lambda mu, **_: stats.norm.logpdf(y, mu, noise), priors, vectorized=True
    )


def assert_near(estimate, truth):
    assert np.all(np.abs(estimate.value - truth) < 4 * estimate.error), (estimate, truth)


def test_the_prior_answers_questions_without_the_likelihood():
    priors = {
        "tau": stats.gamma(3),
        "x": po.iid(lambda tau: stats.norm(0, tau), 2),
        "k": stats.poisson(4),
    }
    prior = po.prior(po.from_likelihood(lambda x, k: 1 / 0, priors), rng=0)
    assert_near(prior.sd("x"), 12**0.5)
    assert_near(prior.probability(lambda k: k == 4), stats.poisson(4).pmf(4))
    assert prior.log_evidence is None
    assert prior.predict(lambda k, rng: rng.binomial(k, 0.5), 4000, 0).mean() == pytest.approx(
        2, abs=0.1
    )


def test_a_prior_without_a_mean_gives_none_and_no_warning():
    prior = po.prior(po.from_likelihood(lambda x: 0.0, {"x": stats.halfcauchy()}), rng=0)
    assert prior.mean("x").error == np.inf
    assert_near(prior.quantile("x", 0.5), 1)


def test_a_prior_that_cannot_be_drawn_from_is_named():
    with pytest.raises(po.TargetError, match="flat prior of b"):
        po.prior(po.from_likelihood(lambda a, b: 0.0, {"a": stats.norm(), "b": po.real()}))
    with pytest.raises(po.TargetError, match="from_likelihood"):
        po.prior(po.from_log_density(lambda x: 0.0, po.real()))


@pytest.mark.parametrize("extra", [0, 3], ids=["grid", "importance"])
def test_random_functions_have_errors_that_hold(extra):
    misses = []
    for seed in range(20):
        post = po.infer(normal_mean(extra=extra), rng=seed)
        tail = post.probability(lambda mu, rng: rng.normal(mu) > 2, vectorized=True, rng=seed)
        more = post.derive(new=lambda mu, rng: rng.normal(mu), vectorized=True, rng=seed)
        assert more.mean("mu").value == post.mean("mu").value
        for estimate, truth in [
            (tail, stats.norm.sf(2, 0.5, 1.5**0.5)),
            (more.mean("new"), 0.5),
            (more.sd("new"), 1.5**0.5),
            (more.mean(lambda new: new**2, vectorized=True), 1.75),
        ]:
            misses.append(abs(estimate.value - truth) / estimate.error)
    assert np.mean(np.array(misses) < 2) > 0.88
    assert 0.5 < np.median(misses) < 0.9


def test_a_generated_quantity_repeats_by_its_seed_and_is_saved(tmp_path):
    post = po.infer(po.from_likelihood(lambda k: 0.0, {"k": stats.binom(6, 0.5)}), rng=0)
    first, second = (post.derive(new=lambda k, rng: rng.binomial(k, 0.5), rng=3) for _ in range(2))
    first.save(tmp_path / "post.npz")
    assert_near(first.mean("new"), 1.5)
    assert_near(first.probability(lambda new: new == 0), 0.75**6)
    for other in (second, po.load(tmp_path / "post.npz")):
        assert (other.mean("new").value, other.mean("new").error) == (
            first.mean("new").value,
            first.mean("new").error,
        )


def test_a_random_function_is_sent_to_the_calls_that_take_one():
    with pytest.raises(po.TargetError, match="derive, probability or predict"):
        po.infer(normal_mean(), rng=0).mean(lambda mu, rng: rng.normal(mu))


@pytest.mark.parametrize("vectorized", [False, True])
def test_predict_gives_a_dict_for_a_dict(vectorized):
    post = po.infer(normal_mean(), rng=0)
    found = post.predict(
        lambda mu, rng: {"mu": mu, "pair": np.stack([mu, rng.normal(mu)], -1)},
        5000,
        0,
        vectorized=vectorized,
    )
    assert found["pair"].shape == (5000, 2)
    assert np.array_equal(found["mu"], found["pair"][:, 0])


def test_a_dict_must_keep_its_keys_and_serves_only_predict():
    post = po.infer(normal_mean(), rng=0)
    with pytest.raises(po.TargetError, match="same keys"):
        post.predict(lambda mu: {"a" if mu > 0 else "b": mu}, rng=0)
    with pytest.raises(po.TargetError, match="Only predict"):
        post.mean(lambda mu: {"a": mu})


def scaled_distance(prior_sd, y, noise, of_prior):
    """The paper's distance between two exact posteriors, whose powers differ by a hundredth."""

    def posterior(power):
        prior, data = (
            (power if of_prior else 1) / prior_sd**2,
            (1 if of_prior else power) / noise**2,
        )
        return stats.norm(y * data / (prior + data), (prior + data) ** -0.5)

    x = posterior(1).mean() + posterior(1).std() * np.linspace(-3.5, 3.5, 2001)
    distances = []
    for side in ("cdf", "sf"):
        p, q = (getattr(posterior(power), side)(x) for power in (1, 1.01))
        terms = special.rel_entr(p, (p + q) / 2) + special.rel_entr(q, (p + q) / 2)
        distances.append(np.sqrt(terms.sum() / np.log(2) / (p + q).sum()) / np.log2(1.01))
    return max(distances)


@pytest.mark.parametrize("extra", [0, 2])
@pytest.mark.parametrize(
    ("prior_sd", "y", "noise", "diagnosis"),
    [(20, 1, 1, ""), (1, 6, 1, "prior and data conflict"), (1, 0.5, 8, "the data say little")],
)
def test_sensitivity_is_the_papers_distance(prior_sd, y, noise, diagnosis, extra):
    found = po.infer(normal_mean(prior_sd, y, noise, extra), rng=0).sensitivity()
    for part in ("prior", "likelihood"):
        estimate, truth = found["mu"][part], scaled_distance(prior_sd, y, noise, part == "prior")
        assert abs(estimate.value - truth) < 4 * estimate.error + 0.03 * truth
    assert found["mu"]["diagnosis"] == diagnosis
    assert found.prior_driven == ["mu"] * bool(diagnosis) + [f"z{i}" for i in range(extra)]
    assert repr(found).startswith(f"The prior drives {', '.join(found.prior_driven) or 'nothing'}")


def test_sensitivity_leaves_the_lower_levels_of_a_hierarchy_alone():
    priors = {"mu": stats.norm(0, 100), "x": po.iid(lambda mu: stats.norm(mu, 0.1), 3)}
    target = po.from_likelihood(
        lambda x: stats.norm.logpdf([1, 2, 3], x).sum(1), priors, vectorized=True
    )
    assert po.infer(target, rng=0).sensitivity().prior_driven == []


def test_sensitivity_needs_the_split():
    with pytest.raises(po.TargetError, match="from_likelihood"):
        po.infer(po.from_log_density(lambda x: -x * x, po.real()), rng=0).sensitivity()


def test_the_best_fit_is_the_mode_of_the_natural_values():
    post = po.infer(po.from_likelihood(lambda rate: -rate, {"rate": stats.gamma(4)}), rng=0)
    assert post.best_fit.values["rate"] == pytest.approx(1.5, abs=1e-5)
    assert post.best_fit is post.best_fit
