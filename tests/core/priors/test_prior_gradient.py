"""The gradient of a prior, which costs a few densities however many groups it has."""

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori._priors.conditional import Conditional

GROUP = np.arange(12) % 5
EFFECTS = po.iid(stats.norm(), 5)
PRIORS = {
    "scalar parents": {
        "a": stats.expon(),
        "b": stats.expon(),
        "x": po.iid(lambda a, b: stats.beta(a, b), 12),
    },
    "indexed parent": {"u": EFFECTS, "x": lambda u: stats.norm(u[GROUP], 2)},
    "parent read whole": {"u": EFFECTS, "x": lambda u: stats.norm(u[GROUP] + u[GROUP - 1])},
    "index that moves": {
        "u": EFFECTS,
        "x": lambda u: stats.norm(np.where(abs(u[GROUP]) > 1, u[GROUP - 1], u[GROUP])),
    },
    "point by point": {"u": EFFECTS, "x": lambda u: stats.norm([float(u[g]) for g in GROUP])},
    "vectors": {"x": po.iid(stats.dirichlet([2, 3, 4]), 4), "y": stats.dirichlet([2, 3, 4])},
    "correlated": {
        "s": stats.expon(),
        "x": lambda s: stats.multivariate_t([0, 1], [[s + 1, 1], [1, 2]], df=4),
    },
}


@pytest.mark.parametrize("kind", PRIORS)
def test_it_agrees_with_differences(kind):
    target = po.from_likelihood(lambda **_: 0.0, PRIORS[kind])
    points = np.random.default_rng(0).normal(size=(3, target.space.dim))
    steps = 1e-5 * np.eye(target.space.dim)
    slopes = [(target.log_prior(p + steps) - target.log_prior(p - steps)) / 2e-5 for p in points]
    np.testing.assert_allclose(target.log_prior_gradient(points), slopes, rtol=1e-6, atol=1e-6)


def test_its_cost_does_not_grow_with_the_groups(monkeypatch):
    group, batches, for_batch = np.arange(3000) % 1000, [], Conditional._for_batch
    priors = {
        "tau": stats.expon(),
        "u": po.iid(lambda tau: stats.norm(0, tau), 1000),
        "x": lambda u, tau: stats.norm(u[group], tau),
    }
    target = po.from_likelihood(lambda x: 0.0, priors, gradient=lambda x: 0 * x)
    target.log_prior_gradient(points := np.random.default_rng(0).normal(size=(4, 4001)))
    monkeypatch.setattr(Conditional, "_for_batch", lambda *a: batches.append(0) or for_batch(*a))
    target.log_prior_gradient(points)
    assert len(batches) == 6
