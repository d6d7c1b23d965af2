"""`start=` an earlier Posterior."""

import numpy as np
import pytest
import rugged
from regression import Regression

import posteriori as po


@pytest.mark.parametrize("dim", [1, 4, 12])
def test_a_little_more_data_cost_a_fraction(dim):
    whole = Regression.simulated(dim, 210, dim, outlier=False)
    first = po.infer(Regression(whole.design[:200], whole.y[:200]).target(), rng=0)
    second = po.infer(whole.target(), start=first, rng=1)
    assert second.converged
    assert second.evaluations < 0.65 * first.evaluations
    assert abs(second.log_evidence.value - whole.log_evidence()) < 4 * second.log_evidence.error


def test_a_fitted_proposal_is_kept():
    def bent(width):
        def log_density(x):
            return rugged.normal(x[:, 1], x[:, 0] ** 2, width) + rugged.normal(x[:, ::2], 0, 1).sum(
                1
            )

        return po.from_log_density(log_density, po.real(3), vectorized=True)

    firsts = [po.infer(bent(0.2), rng=seed) for seed in range(4)]
    refits = [po.infer(bent(0.19), start=first, rng=9) for first in firsts]
    assert sum(post.evaluations for post in refits) < 0.5 * sum(post.evaluations for post in firsts)
    for post in refits:
        assert post.converged
        assert np.all(abs(post.mean("x").value - [0, 1, 0]) < 4 * post.mean("x").error)


@pytest.mark.parametrize("seed", range(12))
def test_a_mode_that_the_new_data_raise_is_found(seed):
    rng = np.random.default_rng(seed)
    dim = rng.integers(1, 9)
    centres = [np.full(dim, 1.0), 1 + 7 * np.atleast_2d(rng.choice([-1, 1], dim))[0] / dim**0.5]
    first = po.infer(rugged.round_normals([1.0], centres[:1], [0.3]).target, rng=seed)
    known = rugged.round_normals([0.4, 0.6], centres, [0.3, 0.3])
    known.assert_matches(po.infer(known.target, start=first, rng=seed))


def test_a_start_far_from_the_new_posterior_does_no_harm():
    first = po.infer(rugged.round_normals([1.0], np.full((1, 4), 6.0), [0.01]).target, rng=0)
    known = rugged.round_normals([1.0], np.full((1, 4), -3.0), [0.5])
    known.assert_matches(po.infer(known.target, start=first, rng=0))


def test_every_start_takes_a_posterior_even_a_loaded_one(tmp_path):
    model = Regression.simulated(0, outlier=False)
    po.infer(model.target(), rng=0).save(tmp_path / "post.npz")
    loaded = po.load(tmp_path / "post.npz")
    for post in (
        po.infer(model.target(), start=loaded, rng=1),
        po.infer(model.target(start=loaded), rng=1),
    ):
        assert abs(post.log_evidence.value - model.log_evidence()) < 4 * post.log_evidence.error
    warm, cold = (po.maximize(model.target(), start=start, rng=0) for start in (loaded, None))
    assert warm.values["beta"] == pytest.approx(cold.values["beta"], abs=1e-4)


def test_a_start_may_be_of_a_smaller_model_but_not_of_another():
    small = po.infer(po.from_log_density(lambda a: -((a - 50) ** 2), {"a": po.real()}), rng=0)

    def log_density(a, b):  # No search would find this island unaided.
        return np.where(np.abs(a - 50) < 6, -((a - 50) ** 2) - b**2, -np.inf)

    larger = po.from_log_density(log_density, {"a": po.real(), "b": po.real()}, vectorized=True)
    assert po.infer(larger, start=small, rng=0).mean("a").value == pytest.approx(50, abs=0.01)
    with pytest.raises(po.TargetError, match="none of which"):
        po.infer(po.from_log_density(lambda c: -c * c, {"c": po.real()}), start=small)
