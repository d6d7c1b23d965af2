"""The nested Laplace approximation: alone, as a stage, replaced and switched off."""

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.methods import AdaptiveImportance, Auto, Importance, MultiStart, Transport
from posteriori_plugins.approximation.nested_laplace import NestedLaplace


def funnel():
    def log_density(v, x):
        return stats.norm.logpdf(v, 0, 2) + stats.norm.logpdf(x, 0, np.exp(v[:, None] / 2)).sum(1)

    return po.from_log_density(log_density, {"v": po.real(), "x": po.real(5)}, vectorized=True)


class NonCentred:
    """The funnel's exact map, as a user who knows the model would give it."""

    def transform(self, target, mode):
        return self

    def forward(self, latent):
        v = 2 * latent[:, :1]
        return np.hstack([v, latent[:, 1:] * np.exp(v / 2)]), -np.log(2) - 2.5 * v[:, 0]

    def inverse(self, points):
        v = points[:, :1]
        return np.hstack([v / 2, points[:, 1:] / np.exp(v / 2)]), -np.log(2) - 2.5 * v[:, 0]


def test_it_reaches_down_the_neck():
    v = po.approximate(funnel(), method="nested_laplace", rng=0).draws(20_000, rng=0)["v"]
    np.testing.assert_allclose(np.quantile(v, [0.16, 0.5, 0.84]), [-2, 0, 2], atol=0.25)


def test_it_is_a_stage():
    method = Auto(stages=(MultiStart(), NestedLaplace(), Importance()))
    post = po.infer(funnel(), method=method, rng=0)
    assert abs(post.log_evidence.value) < 5 * post.log_evidence.error


def test_a_target_with_no_hyperparameter_is_refused():
    target = po.from_log_density(lambda x: -(x * x).sum(1), po.real(3), vectorized=True)
    with pytest.raises(po.UnsupportedTarget, match="no hyperparameter"):
        po.approximate(target, method=NestedLaplace(), rng=0)


def test_it_can_be_replaced():
    mine, rng = NonCentred(), np.random.default_rng(0)
    state = AdaptiveImportance(hierarchy=mine).run(funnel(), po.State(), rng=rng, stop=po.Stop())
    assert state.proposal.maps[0].nested is mine
    assert abs(state.posterior.log_evidence.value) < 5 * state.posterior.log_evidence.error


@pytest.mark.filterwarnings("ignore::posteriori.ConvergenceWarning")
@pytest.mark.parametrize("hierarchy", [NestedLaplace(), None])
def test_it_can_be_switched_off(hierarchy):
    method = Transport(hierarchy=hierarchy)
    fitted = po.approximate(funnel(), method=method, rng=0, max_evaluations=20_000).distribution
    assert (fitted.maps[0].nested is None) == (hierarchy is None)


@pytest.mark.parametrize("wrong", [False, "nested_laplace", NestedLaplace])
def test_what_is_no_hierarchy_is_refused(wrong):
    with pytest.raises(TypeError, match="hierarchy must be"):
        AdaptiveImportance(hierarchy=wrong)
