"""A conjugate regression, whose leave-one-out densities have a closed form."""

from typing import NamedTuple

import numpy as np
from scipy import stats

import posteriori as po

PRIOR_SD, SHAPE, RATE = 5.0, 3.0, 2.0


class Regression(NamedTuple):
    """y is normal about `design @ beta`, and beta's prior sd is a multiple of the noise's."""

    design: np.ndarray
    y: np.ndarray

    @classmethod
    def simulated(cls, seed, count=30, dim=2, outlier=True):
        rng = np.random.default_rng(seed)
        design = np.column_stack([np.ones(count), rng.standard_normal((count, dim - 1))])
        y = design @ rng.standard_normal(dim) + rng.standard_normal(count)
        if outlier:
            design[0, -1], y[0] = 8.0, y[0] + 25
        return cls(design, y)

    def terms(self, beta, variance):
        variance = np.asarray(variance)[..., None]
        return -0.5 * (
            (self.y - beta @ self.design.T) ** 2 / variance + np.log(2 * np.pi * variance)
        )

    def target(self, **options):
        priors = {
            "variance": stats.invgamma(SHAPE, scale=RATE),
            "beta": po.iid(
                lambda variance: stats.norm(0, PRIOR_SD * np.sqrt(variance)), self.design.shape[1]
            ),
        }
        options = {"vectorized": True, "pointwise": True} | options
        return po.from_likelihood(self.terms, priors, **options)

    def log_evidence(self, kept=slice(None)):
        design, y = self.design[kept], self.y[kept]
        shape = RATE / SHAPE * (np.eye(len(y)) + PRIOR_SD**2 * design @ design.T)
        return stats.multivariate_t(shape=shape, df=2 * SHAPE).logpdf(y)

    def loo(self):
        others = ~np.eye(len(self.y), dtype=bool)
        return self.log_evidence() - np.array([self.log_evidence(kept) for kept in others])
