"""A random sample as a few independent groups, thinned to bound the calls of a costly function."""

import zlib

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._estimation.chains import Chained
from posteriori._estimation.designs import Deterministic, Replicated
from posteriori._estimation.sample_table import SampleTable
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._numerics.weights import resample

# Enough for an error to be known to an eighth. With fewer chains than the second, the groups are
# stretches of time.
MOST_GROUPS, FEWEST_CHAINS = 32, 8


def in_groups(samples: SampleTable, most_points: int, *, merged: bool = True) -> SampleTable:
    """The points as replicates, each resampled within itself if there are too many in all.

    A point that is drawn twice is `merged` into one, unless it is to get two random values.
    """
    weighted = samples.weighted
    rng = np.random.default_rng(zlib.crc32(weighted.weights[:64].tobytes()))
    members, weights = _members(weighted), []
    each = max(1, most_points // len(members))
    for i, own in enumerate(members):
        shares = weighted.weights[own]
        is_rule = isinstance(weighted.design, Deterministic)
        if (is_rule or len(own) > each * 1.5) and shares.sum() > 0:
            # Shuffling keeps the stride from beating against a pattern in a random design.
            order = np.arange(len(own)) if is_rule else rng.permutation(len(own))
            picks = order[resample(shares[order] / shares.sum(), each, rng)]
            counts: Array = np.ones(each)
            if merged:
                picks, counts = np.unique_counts(picks)
            members[i], shares = own[picks], counts * shares.sum() / each
        weights.append(shares)
    kept, flat = np.concatenate(members), np.concatenate(weights)
    design = Replicated(np.cumsum([0, *map(len, members)]))
    thinned = attrs.evolve(
        weighted,
        table=weighted.table[:, kept],
        weights=flat / flat.sum(),
        design=design,
        embedded=None,
    )
    others = (
        None if rows is None else rows[:, kept] for rows in (samples.derived, samples.log_priors)
    )
    return SampleTable(thinned, samples.points[kept], *others)


def _members(weighted: WeightedSample) -> list[Array]:
    design, indices = weighted.design, np.arange(len(weighted.weights))
    if isinstance(design, Deterministic):
        return [indices] * MOST_GROUPS
    if isinstance(design, Replicated):
        parts = np.split(indices, design.edges[1:-1])
    elif isinstance(design, Chained) and design.chains >= FEWEST_CHAINS:
        parts = [*indices.reshape(design.steps, design.chains).T]
    else:
        return np.array_split(indices, MOST_GROUPS)
    merged = np.array_split(np.arange(len(parts)), min(len(parts), MOST_GROUPS))
    return [np.concatenate([parts[i] for i in group]) for group in merged]
