"""What every adapter's target must satisfy."""

import numpy as np


def assert_density_is_priors_plus_terms(target):
    points = np.random.default_rng(0).normal(size=(5, target.space.dim))
    rows = target.space.natural(points)
    parts = target.priors.of_rows(rows) + target.pointwise(rows).sum(1)
    np.testing.assert_allclose(
        parts + target.space.log_jacobian(points), target.log_density(points)
    )
    np.testing.assert_allclose(target.remainder(rows), target.priors.of_rows(rows))
