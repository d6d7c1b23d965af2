"""Looking round from the known modes for signs of others."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.modes.batched_newton import rises_again
from posteriori_plugins.optimization.starts import scatter

SHARES = np.array([0.2, 0.45, 0.72, 1.0])
# In one or two dimensions a net of this mesh, in sds, is cast this far each way.
NET_REACH, NET_MESH = 32.0, {1: 0.5, 2: 2.0}


def _far_points(
    target: po.Target, mode: po.LocalMode, count: int, rng: np.random.Generator
) -> po.Array:
    """Twice `count` points across the supports, and `count` more some way round a mode."""
    space, sds = target.space, mode.gaussian.sds
    around = rng.standard_normal((count, space.dim)) * (4 * 15 ** rng.random((count, 1)))
    around *= np.minimum(sds, np.where(space.linear, np.inf, 0.2)) * min(1, 2 / space.dim**0.5)
    return np.concatenate([scatter(target, 2 * count, rng), mode.point + around])


def _mirrors(space: po.Space, point: po.Array) -> po.Array:
    """Where a twin mode would be if a sign, or the labels of a mixture, did not matter."""
    signed = np.flatnonzero(space.linear | space.boxed)[:12]
    flips = np.ones((len(signed) + 1, space.dim))
    flips[np.arange(len(signed)), signed] = flips[-1, space.linear] = -1
    images, values = [flips * point], space.constrain(point)
    lengths = {value.shape[0] for value in values.values() if value.ndim} & set(range(2, 7))
    for length in sorted(lengths):
        alike = [name for name, value in values.items() if value.shape[:1] == (length,)]
        orders = np.tile(np.arange(length), (length * (length - 1) // 2, 1))
        for order, (i, j) in zip(orders, itertools.combinations(range(length), 2), strict=True):
            order[[i, j]] = j, i
        swapped = {
            name: value[orders] if name in alike else np.stack([value] * len(orders))
            for name, value in values.items()
        }
        relabelled = space.unconstrain(swapped)[:6]
        images.append(relabelled)
        if length == 2:  # Two components' shares are often one number.
            images.append(relabelled * np.where(space.boxed, -1, 1))
    joined = np.concatenate(images)
    return np.asarray(joined[np.isfinite(joined).all(1)])


def _net(space: po.Space, mode: po.LocalMode) -> po.Array:
    """A lattice of natural values round a mode, `(..., dim)`, with NaN outside the supports."""
    ticks = np.arange(-NET_REACH, NET_REACH + 1e-9, NET_MESH[space.dim])
    offsets = np.stack(np.meshgrid(*[ticks] * space.dim, indexing="ij"), axis=-1)
    mean, root = mode.point, mode.gaussian.root
    if space.layout.size > space.dim:
        return np.asarray(mean + offsets @ root.T)
    rows = space.natural(np.concatenate([mean[None], mean + 0.01 * root.T]))
    return space.unconstrain(rows[0] + offsets @ (100 * (rows[1:] - rows[0])))


class Starts(NamedTuple):
    """Points that may belong to an unknown mode, likeliest first."""

    points: po.Array
    values: po.Array


def propose_starts(
    target: po.Target,
    modes: list[po.LocalMode],
    effort: int,
    rng: np.random.Generator,
    *,
    cast_net: bool,
) -> Starts:
    """Search for signs of further modes."""
    space, dim, count = target.space, target.space.dim, 12 * effort
    mirrors = [_mirrors(space, mode.point) for mode in modes[:effort]]
    ends = np.concatenate([_far_points(target, modes[0], count, rng), *mirrors])
    nearest = np.array([mode.gaussian.distances(ends) for mode in modes]).argmin(0)
    origins = np.array([mode.point for mode in modes])[nearest, None]
    paths = origins + SHARES[:, None] * (ends[:, None] - origins)
    net = _net(space, modes[0]) if dim <= 2 and cast_net else np.empty((0, dim))
    batches = [paths.reshape(-1, dim), net.reshape(-1, dim)]
    found = target.log_density(np.concatenate(batches))
    along, on_net = np.split(found, [len(batches[0])])
    along = along.reshape(len(ends), -1)
    tops = np.array([mode.log_density for mode in modes])[nearest, None]
    risen = rises_again(target, np.column_stack([tops, along]))[:, 1:]
    rows = np.flatnonzero(risen.any(1))
    best = np.where(risen, along, -np.inf).argmax(1)[rows]
    signs = [(paths[rows, best], along[rows, best])]
    # The other signs go first, since a bump is often only the side of a curved ridge.
    if net.size:
        summits = _summits(on_net.reshape(net.shape[:-1])).ravel()
        summits &= np.min([mode.gaussian.distances(batches[1]) for mode in modes], axis=0) > 3
        signs.insert(0, (batches[1][summits], on_net[summits]))
    elif _unexplained_points(space, modes, ends[: 3 * count], along[: 3 * count, -1]) is not None:
        # Where the known modes predict far values, any lone point can betray another mode.
        size = min(min(150 * dim, 1000) * min(effort, 2), remaining(target) // 12)
        points = np.concatenate([batches[0], _far_points(target, modes[0], size, rng)])
        values = np.append(along, target.log_density(points[along.size :]))
        if (odd := _unexplained_points(space, modes, points, values)) is not None:
            signs.insert(0, (points[odd], values[odd]))
    ranked = [(points[order := np.argsort(-values)], values[order]) for points, values in signs]
    points, values = map(np.concatenate, zip(*ranked, strict=True))
    return Starts(points, values)


def _unexplained_points(
    space: po.Space, modes: list[po.LocalMode], points: po.Array, values: po.Array
) -> po.Array | None:
    """Points far higher than others as distant; None unless the modes are elliptical."""
    heights = []
    for mode in modes:
        offsets, share = points - mode.point, special.expit(mode.point)
        natural = (special.expit(points) - share) / (share * (1 - share))
        sds = np.where(space.boxed, natural, offsets) @ mode.gaussian.whitener
        # A mode's place and curvature in a logit include those of the Jacobian, which is taken out.
        tilt, boxed = 1 - 2 * share[space.boxed], natural[:, space.boxed]
        unbent = np.square(boxed) @ (1 + tilt**2) / 4 - boxed @ tilt
        heights.append(mode.log_density - np.square(sds).sum(1) / 2 + unbent)
    top = max(mode.log_density for mode in modes)
    expected = top - np.max(heights, axis=0)
    values = values - space.log_jacobian(points) + space.log_jacobian(modes[0].point)
    rows = np.flatnonzero((expected > 10) & (values > -np.inf))
    rows = rows[np.argsort(expected[rows])]
    ratios = np.log(np.maximum(top - values[rows], 1e-9) / expected[rows])
    # Tails of any weight will do, as long as the fall depends on distance alone.
    trend = np.diff(ratios) / np.diff(np.log(expected[rows]))
    steady = (np.abs(np.diff(trend)) < 0.15) | (np.abs(np.diff(ratios[1:])) < 0.025)
    if len(rows) < 12 or (steady.mean() < 0.3 and np.mean(np.abs(ratios) < 0.01) < 0.15):
        return None
    later = np.lib.stride_tricks.sliding_window_view(np.pad(ratios, (0, 7), "edge"), 8).max(1)
    return np.asarray(rows[ratios < later - 0.1])


def _summits(heights: po.Array) -> po.Array:
    """Which nodes of a lattice are above all of their neighbours."""
    padded = np.pad(heights, 1, constant_values=-np.inf)
    above = heights > -np.inf
    for shift in itertools.product(range(3), repeat=heights.ndim):
        if set(shift) != {1}:
            above &= (
                heights
                > padded[tuple(slice(i, i + n) for i, n in zip(shift, heights.shape, strict=True))]
            )
    return above
