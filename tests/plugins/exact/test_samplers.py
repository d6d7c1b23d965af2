"""What the samplers, the Gauss-Hermite rule and tempering have in common."""

import pathlib
import runpy

import numpy as np
import pytest
from scipy import stats

import posteriori as po

INTEGRATORS = ["gauss_hermite", "monte_carlo", "rejection", "tempering"]
EXAMPLE = runpy.run_path(str(pathlib.Path(__file__).parents[3] / "examples" / "normal_five.py"))


def normal_five_truth():
    """The example's row, with mu integrated out in closed form."""
    y, sigma = EXAMPLE["Y"], (np.arange(20_000) + 0.5) / 2000
    variance = 1 / (len(y) / sigma**2 + 1e-4)
    mean = variance * y.sum() / sigma**2
    logs = stats.norm.logpdf(y, mean[:, None], sigma[:, None]).sum(-1)
    mass = np.exp(logs + stats.norm.logpdf(mean, 0, 100)) * np.sqrt(2 * np.pi * variance) / 20_000
    weights = mass / mass.sum()
    sd = np.sqrt(weights @ (variance + mean**2) - (weights @ mean) ** 2)
    return weights @ mean, sd, weights @ sigma, weights[sigma > 3].sum(), np.log(mass.sum())


def test_the_worked_example_agrees_with_the_exact_answer(capsys):
    y, truth = EXAMPLE["Y"], normal_five_truth()
    for mode in EXAMPLE["modes"]().values():
        assert mode.values["mu"] == pytest.approx(y.mean(), abs=1e-3)
        assert mode.values["sigma"] == pytest.approx(y.std(), abs=1e-3)
    rows = EXAMPLE["answers"]()
    assert rows.pop("laplace")[1] < 0.8 * truth[1]
    for row in rows.values():
        for estimate, exact in zip(row, truth, strict=True):
            assert abs(estimate.value - exact) < 4 * estimate.error + 1e-7
    EXAMPLE["main"]()
    assert "importance" in capsys.readouterr().out


@pytest.mark.parametrize("method", INTEGRATORS)
def test_each_meets_tol_on_the_worked_example_by_name(method):
    post, truth = po.infer(EXAMPLE["TARGET"], method=method, rng=0), normal_five_truth()
    found = post.mean("mu"), post.sd("mu"), post.mean("sigma")
    found += post.probability(lambda sigma: sigma > 3, vectorized=True), post.log_evidence
    assert post.converged
    for estimate, exact in zip(found, truth, strict=True):
        assert abs(estimate.value - exact) < 4 * estimate.error


@pytest.mark.parametrize("method", INTEGRATORS)
@pytest.mark.parametrize(
    "log_density",
    [lambda a, b: -(a**2), lambda a, b: -((a + b) ** 2), lambda a, b: b - a**2],
    ids=["unused", "ridge", "rising"],
)
def test_an_improper_posterior_is_named_without_spending_the_budget(method, log_density):
    target = po.from_log_density(log_density, {"a": po.real(), "b": po.real()}, vectorized=True)
    with pytest.warns(po.ConvergenceWarning, match="improper"):
        post = po.infer(target, method=method, rng=0)
    assert post.evaluations < 50_000


@pytest.mark.parametrize("method", INTEGRATORS)
def test_too_many_dimensions_are_declined_before_any_evaluation(method):
    def log_density(x):
        raise AssertionError

    with pytest.raises(po.UnsupportedTarget, match="method="):
        po.infer(po.from_log_density(log_density, po.real(shape=600)), method=method)
