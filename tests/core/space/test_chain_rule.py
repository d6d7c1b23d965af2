"""Gradients through supports, without differences."""

import numpy as np
import pytest

import posteriori as po
from posteriori._priors.multivariate import repeated
from posteriori._space.chain_rule import Pullback
from posteriori._space.zero_sum import ZeroSum

SUPPORTS = {
    "a": po.real(2),
    "b": po.real(),
    "scale": po.positive(2),
    "effects": ZeroSum((2, 3, 4), 2),
    "c": po.real(),
    "shares": repeated(po.simplex(3), (4,)),
    "ends": po.interval([0, -np.inf, -np.inf], [1, 2, np.inf]),
}


def test_merged_pieces_give_the_values_and_their_gradient():
    space, rng = po.Space(SUPPORTS), np.random.default_rng(0)
    point, slopes = rng.normal(size=(1, space.dim)), rng.normal(size=space.layout.size)

    def total(points):
        return space.natural(points) @ slopes + space.log_jacobian(points)

    pullback, steps = Pullback(space), 1e-5 * np.eye(space.dim)
    np.testing.assert_allclose(pullback.natural(point), space.natural(point))
    expected = (total(point + steps) - total(point - steps)) / 2e-5
    np.testing.assert_allclose(pullback.gradient(point, slopes[None])[0], expected, atol=1e-8)


def test_a_zero_sum_keeps_lengths_and_refuses_other_values():
    support = SUPPORTS["effects"]
    values = support.constrain(free := np.random.default_rng(0).normal(size=(1, support.dim)))
    assert np.abs(values.sum(2)).max() + np.abs(values.sum(3)).max() < 1e-14
    assert np.linalg.norm(values) == pytest.approx(np.linalg.norm(free))
    np.testing.assert_allclose(support.unconstrain(values), free)
    assert np.isnan(support.unconstrain(values + 1)).all()
