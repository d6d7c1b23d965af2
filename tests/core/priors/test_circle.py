"""The uniform prior on a circle."""

import math

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori._priors.joint import Priors


@pytest.mark.parametrize(
    ("prior", "period", "size"),
    [
        (po.circular(), 2 * math.pi, 1),
        (stats.vonmises(0), 2 * math.pi, 1),
        (po.circular(0, 24), 24, 1),
        (po.circular(0, 24, shape=2), 24, 2),
        (po.iid(po.circular(-180, 180), 2), 360, 2),
        ([po.circular(), po.circular()], 2 * math.pi, 2),
        (po.mixture([po.circular(), stats.vonmises(0, loc=1)]), 2 * math.pi, 1),
    ],
)
def test_the_evidence_is_the_likelihoods_mean_round_the_circle(prior, period, size):
    def log_likelihood(phase):
        return 3 * np.cos(2 * np.pi * phase / period - 1).reshape(len(phase), -1).sum(1)

    post = po.infer(po.from_likelihood(log_likelihood, {"phase": prior}, vectorized=True), rng=1)
    assert post.converged
    evidence = post.log_evidence
    assert abs(evidence.value - size * math.log(special.i0(3))) < 4 * evidence.error


def test_draws_are_uniform_between_the_very_ends():
    priors = Priors({"hour": po.circular(0.1, 24.1, shape=(2, 3))})
    support = priors.space.supports["hour"]
    assert repr(support) == repr(po.circular(0.1, 24.1, shape=(2, 3)))
    assert (support.lower == 0.1).all()
    draws = priors.sample(500, np.random.default_rng(0))
    assert stats.kstest(draws["hour"].ravel(), stats.uniform(0.1, 24).cdf).pvalue > 0.001
    assert np.allclose(priors.log_density(draws), -6 * math.log(24))


def test_it_can_replace_a_prior_and_be_a_parent():
    def child(mu):
        return stats.vonmises(2, loc=mu)

    assert Priors({"mu": po.circular(), "theta": child}).proper
    target = po.from_likelihood(lambda x: 2 * np.cos(x), {"x": stats.vonmises(1)}, vectorized=True)
    evidence = po.infer(target, rng=1).with_priors({"x": po.circular()}).log_evidence
    assert abs(evidence.value - math.log(special.i0(2))) < 4 * evidence.error


def test_flat_stays_unnormalised():
    assert not Priors({"phase": po.flat(po.circular())}).proper
