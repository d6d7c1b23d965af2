"""Results of thousands of parameters are shown in part, and say so."""

import pickle
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori._estimation.weighted_sample import WeightedSample

GROUPS = 3000


class Drawn:
    """Independent draws as chains, after one call that meets NaN."""

    def integrate(self, target, *, rng, stop):
        target.value_and_gradient(np.full((1, GROUPS + 1), 30.0))
        return po.Posterior.from_chains(target, rng.normal(size=(25, 4, GROUPS + 1)))


def likelihood(z):
    return np.where(z[:, 0] < 20, 0.0, np.nan), np.zeros(z.shape)


def fit():
    priors = {"mu": stats.norm(), "z": po.iid(lambda mu: stats.norm(0 * mu), GROUPS)}
    target = po.from_likelihood(likelihood, priors, vectorized=True, gradient=True)
    with pytest.warns(po.ConvergenceWarning):
        return po.infer(target, method=Drawn(), rng=0)


@pytest.fixture(scope="module")
def post():
    return fit()


def test_the_verdict_makes_no_square_matrix():
    tracemalloc.start()
    try:
        fit()
        assert tracemalloc.get_traced_memory()[1] < 8 * GROUPS**2
    finally:
        tracemalloc.stop()


def test_a_table_measures_only_the_rows_that_it_prints(post, monkeypatch):
    rows, quantiles = [], WeightedSample.quantiles
    monkeypatch.setattr(
        WeightedSample, "quantiles", lambda *a: rows.append(len(a[1])) or quantiles(*a)
    )
    for text in (repr(post), post._repr_html_()):
        assert all(part in text for part in ("mu", "z[2]", "... 2,994 more", "z[2997]"))
        assert "z[3]" not in text
    assert rows == [7, 7]


def test_a_long_table_still_has_every_row(post):
    summary = pickle.loads(pickle.dumps(post.summary([f"z[{i}]" for i in range(100)])))
    assert summary["z[50]"]["50%"].value == post.quantile("z[50]", 0.5).value
    assert summary.columns["sd"].value.tolist() == post.sd("z").value[:100].tolist()
    assert "z[50]" in summary.to_markdown()


def test_a_figure_shows_a_selection(post):
    figure = post.plot()
    plt.close(figure)
    assert [axes.get_title().split()[0] for axes in figure.axes[:2]] == ["mu", "z[0]"]
    assert "16 of 3,001 entries" in figure.texts[0].get_text()


def test_a_covariance_is_of_chosen_entries(post):
    with pytest.raises(po.TargetError, match="the limit is 2,000"):
        post.cov()
    expected = np.cov(post.points[:, [5, 0]].T, ddof=0)
    np.testing.assert_allclose(post.cov(["z[4]", "mu"]).value, expected)
