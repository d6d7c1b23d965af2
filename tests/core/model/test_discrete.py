"""Integer parameters, against their exact sums."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po

COUNTS = np.random.default_rng(0).poisson(np.repeat([3, 1], [25, 35]))
SEEN = np.array([53, 57, 66, 67, 72])


def misses(post, name, values, log_masses):
    """In errors: of the evidence, and of the integer's mean, sd and chance of its lower half."""
    shares = special.softmax(log_masses)
    mean, median = shares @ values, values[np.searchsorted(np.cumsum(shares), 0.5)]
    pairs = [
        (post.log_evidence, special.logsumexp(log_masses)),
        (post.mean(name), mean),
        (post.sd(name), np.sqrt(shares @ (values - mean) ** 2)),
        (
            post.probability(lambda **v: v[name] <= median, vectorized=True),
            shares[values <= median].sum(),
        ),
    ]
    assert post.converged
    return np.array([abs(estimate.value - truth) / estimate.error for estimate, truth in pairs])


def change_point(counts=COUNTS, prior=None):
    total, size = np.append(0, counts.cumsum()), len(counts)

    def log_likelihood(when, early, late):
        assert np.asarray(when).dtype == np.int64
        first = total[when] * np.log(early) - when * early
        return first + (total[-1] - total[when]) * np.log(late) - (size - when) * late

    values, prior = np.arange(size), prior or stats.randint(0, size)
    log_masses = prior.logpmf(values) + sum(
        special.gammaln(events + 1) - (events + 1) * np.log1p(length)
        for events, length in [(total[values], values), (total[-1] - total[values], size - values)]
    )
    priors = {"when": prior, "early": stats.expon(), "late": stats.expon()}
    return po.from_likelihood(log_likelihood, priors, vectorized=True), values, log_masses


def unknown_size(prior):
    sizes = np.arange(SEEN.max(), 30_000)
    choices = special.gammaln(sizes[:, None] + 1) - special.gammaln(sizes[:, None] - SEEN + 1)
    log_masses = (choices - special.gammaln(SEEN + 1)).sum(1) + prior.logpmf(sizes)
    log_masses += special.betaln(2 + SEEN.sum(), 2 + 5 * sizes - SEEN.sum()) - special.betaln(2, 2)
    target = po.from_likelihood(
        lambda n, p: stats.binom.logpmf(SEEN, n[:, None], p[:, None]).sum(1),
        {"n": prior, "p": stats.beta(2, 2)},
        vectorized=True,
    )
    return target, sizes, log_masses


@pytest.fixture(scope="module")
def changed():
    return po.infer(change_point()[0], rng=0)


def test_a_poisson_change_point_matches_its_exact_sum(changed):
    assert misses(changed, "when", *change_point()[1:]).max() < 4
    assert changed.mean("when").error < 1e-3


def test_a_long_change_point_is_listed_and_not_smoothed():
    target, *truth = change_point(np.random.default_rng(1).poisson(np.repeat([2, 1.3], [200, 130])))
    post = po.infer(target, rng=0)
    assert post.points.shape[1] == 3
    assert "grid" in post.details["route"]
    assert misses(post, "when", *truth).max() < 4


@pytest.mark.parametrize("method", ["importance", "tempering"])
def test_every_method_sums_them_out(method):
    target, *truth = change_point(COUNTS[18:34])
    assert misses(po.infer(target, method=method, rng=0, tol=0.03), "when", *truth).max() < 4


def test_a_binomial_of_unknown_size_matches_its_exact_sum_95_times_in_100():
    found = []
    for seed, prior in itertools.product(
        range(5),
        [stats.poisson(100), stats.geom(0.002), stats.randint(1, 5000), stats.nbinom(3, 0.02)],
    ):
        target, *truth = unknown_size(prior)
        found += [*misses(post := po.infer(target, rng=seed), "n", *truth)]
        assert post.evaluations < 500_000
    assert np.mean(np.array(found) < 2) > 0.92
    assert max(found) < 4.5


def test_draws_modes_and_files_keep_integers(changed, tmp_path):
    changed.save(tmp_path / "post.npz")
    _, values, log_masses = change_point()
    for post in (changed, po.load(tmp_path / "post.npz")):
        draws = post.draws(4000, 0)
        assert draws["when"].dtype == post.predict(lambda when: when, 5, 0).dtype == np.int64
        assert draws["when"].mean() == pytest.approx(post.mean("when").value, abs=0.1)
        assert post.modes[0].values["when"] == values[log_masses.argmax()]
        assert post.mean(lambda when: COUNTS[when], vectorized=True).value == pytest.approx(
            special.softmax(log_masses) @ COUNTS, abs=1e-3
        )


@pytest.mark.parametrize("prior", [stats.poisson(20), po.truncated(stats.poisson(20), 0, 300)])
def test_integers_alone_are_summed_to_rounding(prior, tmp_path):
    """The unseen are a thinned Poisson count."""
    post = po.infer(
        po.from_likelihood(lambda n: stats.binom.logpmf(7, n, 0.3), {"n": prior}), rng=0
    )
    post.save(tmp_path / "post.npz")
    truth = stats.poisson(14, loc=7)
    for result in (post, po.load(tmp_path / "post.npz")):
        for estimate, value in [
            (result.log_evidence, stats.poisson(6).logpmf(7)),
            (result.mean("n"), 21),
            (result.probability(lambda n: n == 21), truth.pmf(21)),
            (result.quantile("n", [0.1, 0.5, 0.99]), truth.ppf([0.1, 0.5, 0.99])),
        ]:
            assert np.all(np.abs(estimate.value - value) <= 1e-11)
            assert np.all(estimate.error < 1e-9)
        assert [end.value for end in result.hdi("n", 0.5)] == [18, 23]


@pytest.mark.parametrize("power", [3.5, 4, 4.5, 6])
def test_a_cut_tail_counts_in_the_error(power):
    target = po.from_log_density(
        lambda k: -power * np.log(k), {"k": po.integer(1)}, vectorized=True
    )
    post = po.infer(target, rng=0)
    mean, square = special.zeta([power - 1, power - 2]) / special.zeta(power)
    for estimate, truth in [(post.mean("k"), mean), (post.sd("k"), np.sqrt(square - mean**2))]:
        assert abs(estimate.value - truth) < 2 * estimate.error < 0.05


@pytest.mark.parametrize(("power", "words"), [(0, "improper"), (1, "no mean")])
def test_a_sum_that_diverges_is_named(power, words):
    def log_density(n, p):
        return stats.binom.logpmf(SEEN, n[:, None], p[:, None]).sum(1) - power * np.log(n)

    target = po.from_log_density(
        log_density, {"n": po.integer(1), "p": po.interval(0, 1)}, vectorized=True
    )
    with pytest.warns(po.ConvergenceWarning, match=words):
        assert not po.infer(target, rng=0).converged


@pytest.mark.parametrize(("power", "words"), [(0.9, "improper"), (1.9, "no mean")])
def test_so_is_one_that_diverges_slowly(power, words):
    target = po.from_log_density(
        lambda k: -power * np.log(k), {"k": po.integer(1)}, vectorized=True
    )
    with pytest.warns(po.ConvergenceWarning, match=words):
        po.infer(target, rng=0)


@pytest.mark.parametrize("y", [0.1, 0.5, 3.0])
def test_a_model_indicator_may_choose_a_prior(y):
    scales = np.array([0.05, 2])
    priors = {"z": stats.bernoulli(0.5), "b": lambda z: stats.norm(0, scales[z])}
    post = po.infer(
        po.from_likelihood(lambda b: stats.norm.logpdf(y, b, 0.2), priors, vectorized=True), rng=0
    )
    log_masses = stats.norm.logpdf(y, 0, np.hypot(scales, 0.2)) + np.log(0.5)
    assert post.converged
    assert (
        abs(post.log_evidence.value - special.logsumexp(log_masses)) < 4 * post.log_evidence.error
    )
    assert abs(post.mean("z").value - special.softmax(log_masses)[1]) < 4 * post.mean("z").error


def test_missing_counts_whose_total_is_known():
    priors = {"rate": stats.gamma(2), "lost": po.iid(lambda rate: stats.poisson(rate), 3)}
    target = po.from_likelihood(
        lambda lost: stats.binom.logpmf(8, lost.sum(1), 0.5), priors, vectorized=True
    )
    post = po.infer(target, rng=0)
    assert post.converged
    assert abs(post.mean("rate").value - 4) < 4 * post.mean("rate").error
    assert np.all(np.abs(post.mean("lost").value - (8 / 3 + 2)) < 4 * post.mean("lost").error)
    assert (
        abs(post.log_evidence.value - stats.nbinom(2, 0.4).logpmf(8)) < 4 * post.log_evidence.error
    )


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (po.integer(-2, 6), 2),
        (stats.Binomial(n=10, p=0.3), 3),
        (stats.rv_discrete(values=([1, 5, 40], [0.5, 0.25, 0.25])), 11.75),
        (po.mixture([stats.randint(0, 1), stats.binom(8, 0.5)], [0.25, 0.75]), 3),
        (po.truncated(stats.geom(0.5), 1.5, 3), 7 / 3),
        ([stats.bernoulli(0.2), stats.binom(4, 0.5)], [0.2, 2]),
        (stats.skellam(3, 5), -2),
    ],
)
def test_discrete_priors_as_people_write_them(prior, mean):
    target = po.from_likelihood(lambda k: np.zeros(len(k)), {"k": prior}, vectorized=True)
    post = po.infer(target, rng=0)
    assert post.mean("k").value == pytest.approx(mean, abs=1e-8)
    assert post.log_evidence.value == pytest.approx(0, abs=1e-8)
    assert po.prior(target, rng=0).mean("k").value == pytest.approx(mean, abs=0.4)


def test_a_bound_may_move_with_another_integer():
    priors = {"n": po.integer(1, 6), "k": lambda n: stats.binom(n, 0.5)}
    post = po.infer(po.from_likelihood(lambda k: 0.0, priors), rng=0)
    assert post.mean("k").value == pytest.approx(1.75, abs=1e-9)


@pytest.mark.parametrize("others", [{}, {"a": stats.norm()}])
def test_too_many_states_are_refused_before_any_call(others):
    target = po.from_likelihood(
        lambda **_: 1 / 0, {"z": po.iid(stats.bernoulli(0.5), 200)} | others
    )
    with pytest.raises(po.TargetError, match=r"z have 1.61e\+60 joint states.*logsumexp"):
        po.infer(target)


def test_evaluations_count_every_state_and_keep_to_the_budget():
    calls = []

    def log_likelihood(k, a):
        calls.append(len(k))
        return stats.norm.logpdf(a, k / 10)

    target = po.from_likelihood(
        log_likelihood, {"k": po.integer(0, 19), "a": stats.norm()}, vectorized=True
    )
    assert po.infer(target, rng=0, max_evaluations=90_000).evaluations == sum(calls) <= 90_000
    with pytest.raises(po.BudgetExhausted, match="Each point takes 20"):
        po.infer(target, max_evaluations=1000)


def test_a_checkpoint_replays_them(tmp_path):
    target = unknown_size(stats.poisson(100))[0]
    first, second = (po.infer(target, checkpoint=tmp_path / "run") for _ in range(2))
    assert np.array_equal(first.weights, second.weights)


@pytest.mark.parametrize("call", [po.maximize, po.approximate, lambda target: po.sample(target, 5)])
def test_the_other_calls_point_to_infer(call):
    with pytest.raises(po.TargetError, match=r"when is discrete\. Use infer"):
        call(change_point()[0])


def test_bad_integers_are_refused():
    with pytest.raises(po.TargetError, match="whole numbers"):
        po.integer(0.5, 3)
    with pytest.raises(po.TargetError, match="got 5 and 2"):
        po.integer(5, 2)
    with pytest.raises(po.TargetError, match="indicator"):
        po.mixture([stats.randint(0, 1), stats.norm()])
