import numpy as np
import pytest
from scipy import stats

import posteriori as po


def fit(**deterministics):
    target = po.from_likelihood(lambda x: 0 * x, stats.norm(), vectorized=True)
    target.deterministics = deterministics
    return po.infer(target, rng=0)


def test_the_smallest_are_kept_in_the_models_order():
    post = fit(wide=lambda rows: rows * np.ones(120), some=lambda rows: rows * np.ones(20), one=abs)
    assert list(post.draws(1)) == ["x", "some", "one"]
    assert post.details["too_large"] == {"wide": (120,)}
    assert "wide, of shape (120,), was too large" in repr(post)
    with pytest.raises(po.TargetError, match="to_arviz"):
        post.mean("wide")


@pytest.mark.parametrize(
    "function", [np.log, lambda rows: rows.astype(str), lambda rows: rows[:, 5], lambda rows: 1.0]
)
def test_a_faulty_one_costs_only_itself(function):
    post = fit(faulty=function, square=np.square)
    assert post.converged
    assert list(post.details["undefined"]) == ["faulty"]
    assert post.mean("square").value == pytest.approx(1, abs=1e-3)


def test_a_nan_at_a_fresh_point_does_not_lose_the_draws():
    is_fitted = False
    post = fit(later=lambda rows: rows * (np.nan if is_fitted else 1))
    is_fitted = True
    draws = post.draws(50_000, rng=0)
    assert np.isnan(draws["later"]).all()
    assert draws["x"].std() == pytest.approx(1, abs=0.02)
