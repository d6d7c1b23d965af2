import numpy as np
import pytest
from scipy import stats

import posteriori as po


def prior_of(priors, seed=0):
    return po.prior(po.from_likelihood(lambda **_: 0.0, priors), rng=seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("distribution", "has_mean", "has_sd"),
    [
        (stats.norm(), True, True),
        (stats.poisson(0.1), True, True),
        (stats.invgamma(4), True, True),
        (stats.lognorm(1), True, True),
        (stats.gamma(0.01), True, True),
        (stats.multivariate_t(np.zeros(2), df=2), True, False),
        (stats.invgamma(1e-3), False, False),
        (stats.invgamma(2), True, False),
        (stats.t(2), True, False),
        (stats.zipf(3), True, False),
        (stats.cauchy(), False, False),
        (stats.halfcauchy(), False, False),
    ],
)
@pytest.mark.slow
def test_only_a_missing_moment_has_an_infinite_error(distribution, has_mean, has_sd, seed):
    prior = prior_of({"x": distribution}, seed)
    assert np.isfinite(prior.mean("x").error).any() == has_mean
    assert np.isfinite(prior.sd("x").error).any() == has_sd
    assert prior.converged == has_sd


def test_every_entry_inherits_its_parents_tail():
    effects = po.iid(lambda tau: stats.norm(0, tau), 8)
    prior = prior_of({"tau": stats.halfcauchy(), "effects": effects})
    assert np.isinf(prior.sd("effects").error).all()
