import warnings

import numpy as np
import pytest
from handmade import DESIGNS, LOG_EVIDENCE, RATE, chained, errors_off, independent, ruled, same
from scipy import special, stats

import posteriori as po
from posteriori.methods import Grid

pytestmark = pytest.mark.filterwarnings("error")


def quietly(post, priors):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = post.with_priors(priors)
    assert [w.category for w in caught] == [po.ConvergenceWarning] * (not found.converged)
    return found


def codes(post, priors):
    return {diagnostic.code for diagnostic in quietly(post, priors).diagnostics}


def fit(log_likelihood, prior, method="auto", seed=1):
    target = po.from_likelihood(log_likelihood, prior, vectorized=True)
    return po.infer(target, method=method, rng=seed)


@pytest.mark.parametrize("make", DESIGNS)
def test_against_the_closed_form(make):
    old = make(1).derive(twice=lambda mu: 2 * mu, vectorized=True)
    new, exact = old.with_priors({"mu": stats.norm(0, 1)}), stats.norm(0.5, np.sqrt(0.5))
    assert new.converged
    assert errors_off(new.mean("twice"), 1) < 4
    assert errors_off(new.mean("rate"), RATE.mean()) < 4
    assert errors_off(new.quantile("mu", 0.9), exact.ppf(0.9)) < 4
    assert stats.kstest(new.draws(20_000, rng=1)["mu"], exact.cdf).statistic < 0.025
    if make is not chained:
        change = stats.norm(0, np.sqrt(2)).logpdf(1) - stats.norm(0, np.sqrt(10)).logpdf(1)
        assert errors_off(new.log_evidence, LOG_EVIDENCE + change) < 4
    back = new.with_priors({"mu": stats.norm(0, 3)})
    assert back.mean("mu").value == pytest.approx(old.mean("mu").value)


def test_the_likelihood_is_not_called():
    calls = []
    post = fit(lambda x: calls.append(1) or -0.5 * (x - 1) ** 2, stats.norm(0, 3))
    calls.clear()
    new = post.with_priors(stats.norm(0, 2))
    repr(new), new.draws(50_000, rng=0)
    assert not calls
    assert new.evaluations == post.evaluations


@pytest.mark.parametrize("method", ["grid", "importance", Grid(limits=(-3, 4))])
@pytest.mark.slow
def test_wider_or_elsewhere_is_right_or_flagged(method):
    outcomes = []
    for seed, noise in enumerate([0.3, 1, 3]):
        with warnings.catch_warnings(action="ignore"):
            post = fit(
                lambda x, s=noise: stats.norm.logpdf(1, x, s), stats.norm(0, 0.7), method, seed
            )
        for centre in (0, 1, 3, 6, 20):
            for scale in (0.05, 0.4, 1, 2, 10):
                try:
                    new = quietly(post, stats.norm(centre, scale))
                except po.TargetError:
                    continue
                outcomes.append(new.converged)
                if new.converged:
                    variance = 1 / (noise**-2 + scale**-2)
                    exact = stats.norm(
                        variance * (noise**-2 + centre / scale**2), np.sqrt(variance)
                    )
                    evidence = stats.norm.logpdf(1, centre, np.hypot(noise, scale))
                    assert errors_off(new.mean("x"), exact.mean()) < 4.5
                    assert errors_off(new.sd("x"), exact.std()) < 4.5
                    assert errors_off(new.quantile("x", 0.9), exact.ppf(0.9)) < 4.5
                    assert errors_off(new.log_evidence, evidence) < 4.5
    assert 15 <= sum(outcomes) < len(outcomes)


def test_a_peak_that_the_old_prior_hid():
    def two_peaks(x):
        return np.logaddexp(-50 * x**2, -50 * (x - 12) ** 2)

    post = fit(two_peaks, stats.norm(0, 1))
    assert "prior_reach" in codes(post, stats.norm(0, 10))
    assert "prior_reach" in codes(post, po.flat())
    assert quietly(post, po.flat()).log_evidence is None
    assert post.with_priors(stats.norm(0, 2)).converged


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (stats.halfnorm(0, 5), stats.norm(0, 5)),
        (stats.uniform(0, 4), stats.uniform(0, 4.5)),
        (po.mixture([stats.uniform(-3, 2), stats.uniform(1, 2)]), stats.uniform(-3, 6)),
    ],
)
def test_a_larger_support(old, new):
    with warnings.catch_warnings(action="ignore"):
        post = fit(lambda x: -2 * (x**2 - 4) ** 2, old)
    assert "prior_support" in codes(post, new)


def test_a_narrowed_support_is_remembered():
    narrowed = independent(1).with_priors({"mu": stats.uniform(-1, 3)})
    assert "prior_support" in codes(narrowed, {"mu": stats.norm(0, 3)})


@pytest.mark.parametrize("make", DESIGNS)
def test_a_smaller_support(make):
    new = make(1).with_priors({"mu": stats.uniform(0.4, 3)})
    exact = stats.truncnorm(-0.6, 2.4, loc=1)
    assert errors_off(new.mean("mu"), exact.mean()) < 4
    assert errors_off(new.quantile("mu", 0.1), exact.ppf(0.1)) < 4
    assert np.isfinite(new.mean(lambda mu: np.sqrt(mu - 0.4), vectorized=True).error)
    assert new.draws(20_000, rng=0)["mu"].min() >= 0.4


@pytest.mark.parametrize("make", [independent, ruled])
def test_a_spike_between_the_points(make):
    spike_and_slab = po.mixture([stats.norm(0, 1e-7), stats.norm(0, 3)])
    assert "prior_spike" in codes(make(1), {"mu": spike_and_slab})


def test_a_grid_that_stops_short():
    assert "grid_edge" in codes(ruled(1), {"mu": stats.norm(12, 0.7)})


def test_vectors_simplexes_and_hierarchies_also_after_loading(tmp_path):
    counts, y = np.array([3, 5, 9]), np.array([0.5, 1.5])

    def log_likelihood(shares, theta, tau, noise):
        return np.log(shares) @ counts - 0.5 * (((y - theta) / noise[:, None]) ** 2).sum(1)

    priors = {
        "shares": stats.dirichlet([1, 1, 1]),
        "tau": stats.lognorm(0.3),
        "theta": po.iid(lambda tau: stats.norm(0, tau), 2),
        "noise": 1.0,
    }
    post = fit(log_likelihood, priors)
    post.save(tmp_path / "fit.npz")
    for changes in (
        {"shares": stats.dirichlet([3, 2, 1]), "tau": stats.lognorm(0.25)},
        {"theta": lambda tau: stats.norm(0.2, 0.9 * tau)},
    ):
        new = post.with_priors(changes)
        assert same(
            po.load(tmp_path / "fit.npz").with_priors(changes).mean("theta"), new.mean("theta")
        )
        direct = fit(log_likelihood, new._solution.priors.declared, seed=2)
        for a, b in [(new.mean(k), direct.mean(k)) for k in ("shares", "tau", "theta")]:
            assert errors_off(po.Estimate(a.value, np.hypot(a.error, b.error)), b.value) < 4
        assert abs(float(new.log_evidence) - float(direct.log_evidence)) < 0.03


def test_from_a_flat_prior():
    new = fit(lambda x: -0.5 * (x - 1) ** 2, po.flat()).with_priors(stats.norm(0, 1))
    assert errors_off(new.mean("x"), 0.5) < 4
    assert new.log_evidence is None


def test_a_prior_on_the_circle_may_be_centred_anywhere():
    post = fit(lambda x: 2 * np.cos(x - 3), stats.vonmises(0.5))
    new = post.with_priors(stats.vonmises(1, loc=3))
    exact = special.i1(3) / special.i0(3)
    assert errors_off(new.mean(lambda x: np.cos(x - 3), vectorized=True), exact) < 4


def test_doubt_carries_over_and_tol_can_be_chosen():
    assert "other" in codes(
        independent(1).annotated(diagnostics=["Odd."]), {"mu": stats.norm(0, 2)}
    )
    with pytest.warns(po.ConvergenceWarning, match="Run infer with the new priors"):
        independent(1).with_priors({"mu": stats.norm(0, 2)}, tol=0.001)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"nu": stats.norm()}, "no parameter 'nu'"),
        (stats.norm(), "by name"),
        ({"mu": 1.0}, "new fit"),
        ({"mu": stats.poisson(3)}, "discrete"),
        ({"mu": stats.uniform(1000, 1)}, "zero at all"),
    ],
)
def test_bad_priors(priors, message):
    with pytest.raises(po.TargetError, match=message):
        independent(1, 200).with_priors(priors)


def test_a_bare_density_has_no_priors_to_replace():
    post = independent(1, 200, po.from_log_density(lambda x: -x @ x, po.real(2)))
    with pytest.raises(po.TargetError, match="from_likelihood"):
        post.with_priors(stats.norm())


def test_a_reweighted_fit_no_longer_answers_for_its_model():
    post = fit(lambda x: -0.5 * (x - 1) ** 2, stats.norm(0, 3)).with_priors(stats.norm(0, 2))
    with pytest.raises(po.TargetError, match="no longer has"):
        _ = post.best_fit


def live_and_loaded(post, folder):
    post.save(folder / "fit")
    return post, po.load(folder / "fit")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (stats.randint(0, 12), stats.binom(11, 0.5)),
        (stats.randint(0, 12), stats.randint(4, 8)),
        (stats.poisson(8), stats.poisson(6)),
    ],
)
@pytest.mark.parametrize("with_chance", [False, True])
def test_a_new_prior_of_an_integer(old, new, with_chance, tmp_path):
    def log_likelihood(n, chance=0.5):
        return stats.binom.logpmf(4, n, chance)

    post = fit(log_likelihood, {"n": old} | ({"chance": stats.beta(3, 3)} if with_chance else {}))
    values = np.arange(4, 80)
    seen = stats.betabinom(values, 3, 3) if with_chance else stats.binom(values, 0.5)
    joint = new.pmf(values) * seen.pmf(4)
    for source in live_and_loaded(post, tmp_path):
        found = source.with_priors({"n": new})
        assert found.converged
        assert errors_off(found.mean("n"), joint @ values / joint.sum()) < 4
        assert errors_off(found.log_evidence, np.log(joint.sum())) < 4
        assert found.draws(5, rng=0)["n"].dtype == np.int64


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (stats.randint(0, 3), stats.randint(0, 4)),
        (stats.randint(0, 3), stats.poisson(1e-5, loc=2)),
        (stats.rv_discrete(values=([0, 1, 3], [0.3, 0.3, 0.4])), stats.randint(0, 4)),
    ],
)
def test_a_state_that_the_old_prior_ruled_out(old, new, tmp_path):
    for source in live_and_loaded(fit(lambda x: 20.0 * x, old), tmp_path):
        assert "prior_support" in codes(source, new)


@pytest.mark.parametrize(
    ("old", "new"), [(stats.randint(0, 3), stats.norm()), (stats.norm(), stats.randint(0, 3))]
)
def test_discrete_and_continuous_do_not_replace_each_other(old, new, tmp_path):
    for source in live_and_loaded(fit(lambda x: -1.0 * x**2, old), tmp_path):
        with pytest.raises(po.TargetError, match="discrete and continuous"):
            source.with_priors(new)
