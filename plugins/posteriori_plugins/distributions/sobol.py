"""Sobol points, randomised by digital shifts."""

import functools

import numpy as np
lazy from scipy.stats import qmc

import posteriori as po

BITS = 30
# At least 2**10 points are made at once, so that most runs share one cached net.
SMALLEST_LOG_SIZE = 10


@functools.lru_cache(maxsize=16)
def _net(dim: int, log_size: int) -> po.Array:
    """The first points of one scrambled Sobol sequence, as integers `(dim, n)`."""
    uniform = qmc.Sobol(dim, bits=BITS, rng=0).random_base2(log_size)
    return np.ascontiguousarray((uniform.T * 2**BITS).astype(np.uint32))


def sobol(shifts: po.Array, start: int, end: int) -> po.Array:
    """Points `(dim, r, n)` of the sequence under each shift `(dim, r)`, inside the open cube."""
    net = _net(len(shifts), max(SMALLEST_LOG_SIZE, (end - 1).bit_length()))
    return np.asarray(((net[:, None, start:end] ^ shifts[..., None]) + 0.5) * 2.0**-BITS)
