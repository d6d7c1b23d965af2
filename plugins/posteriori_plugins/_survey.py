"""Finding where a target's mass lies, and whether there is a finite amount of it."""

from __future__ import annotations

import itertools

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins._climb import Peak, climb, rises_again
from posteriori_plugins._scan import remaining, scan, scatter
from posteriori_plugins._settle import settle
from posteriori_plugins._tails import check_tails, farthest, flat_ridge, rays

# Peaks with less than exp(-25) of the largest mass are forgotten.
RELEVANT = 25.0
MOST_PEAKS = 64
ROUNDS = 6
SHARES = np.array([0.2, 0.45, 0.72, 1.0])
# In one or two dimensions a net of this mesh, in sds, is cast this far each way.
NET_REACH, NET_MESH = 32.0, {1: 0.5, 2: 2.0}


@attrs.frozen
class Survey:
    """The peaks that were found, heaviest first, and what is wrong with the model."""

    peaks: list[Peak]
    diagnostics: tuple[po.Diagnostic, ...] = ()

    @property
    def improper(self) -> bool:
        return any(d.code in {"improper", "unidentified"} for d in self.diagnostics)

    @property
    def shares(self) -> po.Array:
        """Each peak's share of the mass, by Laplace's approximation."""
        masses = np.exp([peak.log_mass - self.peaks[0].log_mass for peak in self.peaks])
        return np.asarray(masses / masses.sum())


def survey(target: po.Target, rng: np.random.Generator) -> Survey:
    """Climb from a wide scan, then look round for further peaks for as long as some turn up."""
    with np.errstate(all="ignore"):
        return _survey(target, rng)


def _survey(target: po.Target, rng: np.random.Generator) -> Survey:
    space = target.space
    points, values = scan(target, rng)
    starts = int(np.clip(24 // space.dim, 1, 4))
    chosen = np.arange(len(points))[: 3 * starts : 3]
    peaks = _ranked(climb(target, points[chosen], values[chosen], [], patience=2))
    probed, diagnostics, effort = None, list[po.Diagnostic](), 1 if len(peaks) == 1 else 4
    for _ in range(ROUNDS):
        if flat := flat_ridge(space, peaks[0]):
            return Survey(peaks[:1], tuple(flat))
        if remaining(target) < 3000 * effort + 40 * space.dim and probed:
            break
        top, fresh = peaks[0], peaks[0] is not probed
        steps = rays(space, top) if fresh else np.empty((0, space.dim))
        far = top.gaussian.mean + farthest(space, steps)[:, None] * steps
        ends = _lookouts(target, peaks, effort, rng)
        starts_at, heights, far_values = _bumps(target, peaks, ends, far, cast_net=fresh)
        if fresh:
            probed, diagnostics = top, check_tails(target, top, steps, far_values)
            if Survey(peaks, tuple(diagnostics)).improper:
                return Survey(peaks[:1], tuple(diagnostics))
        count = max(2, min(3 * effort, 2000 * effort // space.dim**2))
        new = []
        if len(heights):
            new = climb(target, starts_at[:count], heights[:count], peaks, patience=1)
        peaks = _ranked(peaks + new)
        relevant = [peak for peak in new if peak.log_mass > peaks[0].log_mass - RELEVANT]
        # Even a worthless new peak shows a rugged density, which earns one harder look.
        if not (relevant or (new and effort == 1)) or len(peaks) > MOST_PEAKS:
            break
        effort = min(4 * effort, 8)
    peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - RELEVANT]
    if len(peaks) > MOST_PEAKS and all(peak.regular for peak in peaks):
        diagnostics.append(_too_many_modes())
    return Survey(_ranked(settle(target, peaks[:MOST_PEAKS], rng)), tuple(diagnostics))


def _ranked(peaks: list[Peak]) -> list[Peak]:
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _too_many_modes() -> po.Diagnostic:
    return po.Diagnostic(
        f"The posterior has more than {MOST_PEAKS} separate modes, so some are probably missing.",
        "Remove symmetries, for instance with po.ordered, or narrow the priors.",
        code="many_modes",
    )


def _lookouts(
    target: po.Target, peaks: list[Peak], effort: int, rng: np.random.Generator
) -> po.Array:
    """Far points to walk towards: across the supports, round the top peak, and its mirror images."""
    space, top = target.space, peaks[0].gaussian
    count = 12 * effort
    sds = np.linalg.norm(top.root, axis=1)
    around = rng.standard_normal((count, space.dim)) * np.geomspace(4, 60, count)[:, None]
    around *= np.minimum(sds, np.where(space.linear, np.inf, 0.2)) * min(1, 2 / space.dim**0.5)
    mirrors = [_mirrors(space, peak.gaussian.mean) for peak in peaks[:effort]]
    return np.concatenate([scatter(target, 2 * count, rng), top.mean + around, *mirrors])


def _mirrors(space: po.Space, point: po.Array) -> po.Array:
    """Where a twin peak would be if a sign, or the labels of a mixture, did not matter."""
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


def _net(space: po.Space, peak: Peak) -> po.Array:
    """A lattice of natural values round a peak, `(..., dim)`, with NaN outside the supports."""
    ticks = np.arange(-NET_REACH, NET_REACH + 1e-9, NET_MESH[space.dim])
    offsets = np.stack(np.meshgrid(*[ticks] * space.dim, indexing="ij"), axis=-1)
    mean, root = peak.gaussian.mean, peak.gaussian.root
    if space.layout.size > space.dim:
        return np.asarray(mean + offsets @ root.T)
    rows = space.natural(np.concatenate([mean[None], mean + 0.01 * root.T]))
    return space.unconstrain(rows[0] + offsets @ (100 * (rows[1:] - rows[0])))


def _bumps(
    target: po.Target, peaks: list[Peak], ends: po.Array, far: po.Array, cast_net: bool
) -> tuple[po.Array, po.Array, po.Array]:
    """Points that a valley parts from the known peaks, best first; and the values at `far`."""
    space, dim = target.space, target.space.dim
    nearest = np.array([peak.distances(ends) for peak in peaks]).argmin(0)
    origins = np.array([peak.gaussian.mean for peak in peaks])[nearest, None]
    paths = origins + SHARES[:, None] * (ends[:, None] - origins)
    net = _net(space, peaks[0]) if dim <= 2 and cast_net else np.empty((0, dim))
    batches = [paths.reshape(-1, dim), net.reshape(-1, dim), far]
    found = target.log_density(np.concatenate(batches))
    along, on_net, far_values = np.split(found, np.cumsum([len(b) for b in batches[:2]]))
    along = along.reshape(len(ends), -1)
    tops = np.array([peak.log_density for peak in peaks])[nearest, None]
    risen = rises_again(np.column_stack([tops, along]))[:, 1:]
    best = np.where(risen, along, -np.inf).argmax(1)
    rows = np.flatnonzero(risen.any(1))
    points, values = paths[rows, best[rows]], along[rows, best[rows]]
    if net.size:
        summits = _summits(on_net.reshape(net.shape[:-1])).ravel()
        summits &= np.min([peak.distances(batches[1]) for peak in peaks], axis=0) > 3
        points = np.concatenate([batches[1][summits], points])
        # A summit of the net outranks a bump, which is often only the side of a curved ridge.
        order = np.lexsort(
            [-np.append(on_net[summits], values), np.arange(len(points)) >= summits.sum()]
        )
        return points[order], np.append(on_net[summits], values)[order], far_values
    order = np.argsort(-values)
    return points[order], values[order], far_values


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
