"""Errors from chains, against autoregressions whose variances are known."""

import numpy as np
import pytest
from scipy import signal

import posteriori as po

TARGET = po.from_log_density(lambda x: -(x**2) / 2, {"x": po.real()}, vectorized=True)


def autoregression(rng, steps, chains, memory):
    """Stationary chains with standard normal margins."""
    shocks = np.sqrt(1 - memory**2) * rng.standard_normal((steps, chains, 1))
    before = memory * rng.standard_normal((1, chains, 1))
    return signal.lfilter([1], [1, -memory], shocks, axis=0, zi=before)[0]


@pytest.mark.parametrize(
    ("steps", "chains", "memory"),
    [(3001, 1, 0.9), (400, 4, 0.8), (100, 64, 0.5), (1500, 2, 0.0), (300, 4, -0.4)],
)
def test_errors_cover_at_the_stated_rate(steps, chains, memory):
    rng, misses = np.random.default_rng(0), []
    for _ in range(300):
        posterior = po.Posterior.from_chains(TARGET, autoregression(rng, steps, chains, memory))
        found = posterior.mean("x"), posterior.sd("x"), posterior.quantile("x", 0.5)
        misses.append([(e.value - x) / e.error for e, x in zip(found, (0, 1, 0), strict=True)])

    assert (np.abs(misses) < 2).mean(0) == pytest.approx(0.955, abs=0.04)


def test_the_effective_size_is_that_of_theory():
    chains = autoregression(np.random.default_rng(1), 20_000, 8, 0.9)
    assert po.Posterior.from_chains(TARGET, chains).ess == pytest.approx(160_000 / 19, rel=0.2)


def test_copies_of_a_chain_add_nothing():
    chain = autoregression(np.random.default_rng(2), 5000, 1, 0.5)
    one, many = (po.Posterior.from_chains(TARGET, np.tile(chain, (1, k, 1))) for k in (1, 2))
    assert many.mean("x").error == pytest.approx(one.mean("x").error)


@pytest.mark.parametrize("fault", ["apart", "stuck", "drifting", "transposed"])
def test_chains_that_have_not_mixed_are_in_doubt(fault):
    chains = autoregression(np.random.default_rng(3), 2000, 4, 0.5)
    assert not po.Stop(0.1).doubts(po.Posterior.from_chains(TARGET, chains))
    if fault == "apart":
        chains[:, 0] += 2
    elif fault == "stuck":
        chains[:, 0] = 2
    elif fault == "drifting":
        chains += np.linspace(3, 0, 2000)[:, None, None]
    else:
        chains = chains.transpose(1, 0, 2)

    assert [d.code for d in po.Stop(0.1).doubts(po.Posterior.from_chains(TARGET, chains))] == [
        "short_chains"
    ]
