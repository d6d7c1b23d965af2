"""Files in each format version, which every release must open. Never write them again."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import posteriori as po

# The mean of mu, the sd of rate, the median of pair[1], and the mean of mu under another prior.
ANSWERS = {
    "rule": [0.9000001771613447, 0.7460266257061794, -0.8458188882882733, 0.8620693747465299],
    "samples": [0.8432916856595789, 0.7695041310725067, -0.8214433879754236, 0.812063151801124],
    "chains": [0.9419680795653469, 0.7336587786741312, -0.7486733424349383, 0.9066183232998954],
}
EVIDENCES = {
    "rule": (-4.435294259378972, 0.04176988382335859),
    "samples": (-4.420641491490081, 0.033714968775880406),
    "chains": None,
}


@pytest.mark.parametrize("design", ANSWERS)
def test_version_1_opens_and_answers(design):
    post = po.load(Path(__file__).parents[2] / "data" / f"posterior_v1_{design}.npz")
    assert repr(post).startswith("NOT CONVERGED after 225 evaluations (by hand)")
    assert post.diagnostics == (po.Diagnostic("Few points.", "Use more.", code="few_points"),)
    evidence = post.log_evidence
    assert (evidence and (evidence.value, evidence.error)) == EVIDENCES[design]
    with pytest.warns(po.ConvergenceWarning, match="Few points"):
        other = post.with_priors({"mu": stats.norm(0, 2.5)}, tol=10)
    found = [post.mean("mu"), post.sd("rate"), post.quantile("pair[1]", 0.5), other.mean("mu")]
    assert [estimate.value for estimate in found] == pytest.approx(ANSWERS[design], rel=1e-9)
    assert all(0 < estimate.error < np.inf for estimate in found)


def test_version_2_opens_with_its_integers_and_labels():
    post = po.load(Path(__file__).parents[2] / "data" / "posterior_v2_integers.npz")
    masses = stats.binom(4, 0.5).pmf(range(5)) * stats.poisson.pmf(3, np.arange(1, 6))
    assert post.log_evidence.value == pytest.approx(np.log(masses.sum()))
    assert post.probability(lambda k: k == 2).value == pytest.approx(masses[2] / masses.sum())
    assert post.draws(5, 0)["k"].dtype == np.int64
    labels = post._solution.annotations
    assert (labels.dims, labels.coords["day"].tolist()) == ({"y": ("day",)}, ["Mon"])
