"""The sinh substitution, which lets evenly spaced nodes reach any tail."""

import math

import attrs
import numpy as np

import posteriori as po


@attrs.frozen(eq=False)
class SinhStretch:
    """Free points `mean + root @ (scale * sinh(z / scale))`, for a Gaussian's mean and root.

    It is nearly linear within `scale` sds, and exponential beyond.
    """

    gaussian: po.Gaussian
    scale: float

    def points(self, z: po.Array) -> po.Array:
        sds = self.scale * np.sinh(z * (1 / self.scale))
        return np.asarray(self.gaussian.mean + sds @ self.gaussian.root.T)

    def inverse(self, points: po.Array) -> po.Array:
        sds = (points - self.gaussian.mean) @ self.gaussian.whitener
        return np.asarray(self.scale * np.arcsinh(sds / self.scale))

    def log_jacobian(self, z: po.Array) -> po.Array:
        log_determinant = self.gaussian.log_volume - z.shape[1] * math.log(2 * math.pi) / 2
        return np.asarray(np.log(np.cosh(z / self.scale)).sum(1) + log_determinant)
