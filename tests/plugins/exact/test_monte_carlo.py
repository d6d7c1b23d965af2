import numpy as np
import pytest
from scipy import signal, special, stats

import posteriori as po
from posteriori_plugins.exact.monte_carlo import MonteCarlo
from posteriori_plugins.exact.rejection import Rejection

GAMMA = po.from_log_density(lambda x: 2 * np.log(x) - x, {"x": po.positive()}, vectorized=True)
DRAWS = np.random.default_rng(0).gamma(3, size=20_000)


class Exact:
    def sample(self, target, n, *, rng):
        return po.Draws(np.log(rng.gamma(3, size=(n, 1))))


@pytest.mark.parametrize("sampler", [None, "inverse_cdf", "rejection", "grid"])
def test_any_sampler_serves_and_passes_on_its_evidence(sampler):
    post = po.infer(GAMMA, method=MonteCarlo(sampler=sampler), rng=0)
    assert abs(post.mean("x").value - 3) < 4 * post.mean("x").error
    assert abs(post.log_evidence.value - special.gammaln(3)) < 4 * post.log_evidence.error


def test_a_sampler_without_evidence_gives_none():
    post = po.infer(GAMMA, method=MonteCarlo(sampler=Exact()), tol=0.005, rng=0)
    assert post.log_evidence is None
    assert post.ess == pytest.approx(0.005**-2, rel=0.05)


@pytest.mark.parametrize("draws", [{"x": DRAWS}, DRAWS, DRAWS[:, None], DRAWS.tolist()])
def test_the_users_draws_get_the_central_limit_error(draws):
    post = po.infer(GAMMA, method=MonteCarlo(draws=draws))
    assert post.mean("x").value == pytest.approx(DRAWS.mean())
    assert post.mean("x").error == pytest.approx(stats.sem(DRAWS), rel=0.01)
    assert post.evaluations == 0


def test_too_few_or_dependent_draws_warn():
    with pytest.warns(po.ConvergenceWarning, match="tol"):
        po.infer(GAMMA, method=MonteCarlo(draws=DRAWS[:500]))
    chain = signal.lfilter([0.5], [1, -0.5], DRAWS)
    with pytest.warns(po.ConvergenceWarning, match="from_chains"):
        po.infer(GAMMA, method=MonteCarlo(draws=chain))


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ([1.0, -1.0, 2.0], "Draw 1 of x"),
        ({"y": DRAWS}, "No value was given for x"),
        ({"x": DRAWS.reshape(4, -1)}, "one leading axis"),
    ],
)
def test_bad_draws_are_refused(draws, message):
    with pytest.raises(po.TargetError, match=message):
        po.infer(GAMMA, method=MonteCarlo(draws=draws))


def test_a_missing_mean_is_named_though_the_draws_are_exact():
    target = po.from_log_density(stats.cauchy.logpdf, po.real(), vectorized=True)
    with pytest.warns(po.ConvergenceWarning, match="no mean"):
        post = po.infer(target, method="monte_carlo", rng=0)
    quartile = post.quantile("x", 0.75)
    assert abs(quartile.value - 1) < 4 * quartile.error


def test_near_the_budget_it_returns_what_it_has():
    with pytest.warns(po.ConvergenceWarning, match="tol=0.001"):
        post = po.infer(
            GAMMA, method=MonteCarlo(sampler="rejection"), tol=1e-3, max_evaluations=60_000, rng=0
        )
    assert post.ess > 10_000


def test_a_sampler_that_cannot_afford_the_draws_is_asked_for_fewer():
    wasteful = Rejection(proposal=stats.expon(0, 3), envelope=1000)
    with pytest.warns(po.ConvergenceWarning, match="tol"):
        post = po.infer(GAMMA, method=MonteCarlo(sampler=wasteful), max_evaluations=300_000, rng=0)
    assert abs(post.mean("x").value - 3) < 4 * post.mean("x").error < 0.6
