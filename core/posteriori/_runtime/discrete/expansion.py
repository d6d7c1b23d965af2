"""From a posterior with the integers summed out to the joint one.

Each point becomes a row for each state, weighted by that state's conditional probability.
"""

from typing import NamedTuple

import attrs
import numpy as np
from scipy import special

from posteriori._base.types import Array
from posteriori._estimation.chains import Chained
from posteriori._estimation.constructors import Weighed, solution_of, weighed
from posteriori._estimation.designs import Deterministic, Independent, Replicated
from posteriori._estimation.sample_table import InterpolatedSample, SampleTable
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import Design
from posteriori._runtime.discrete.summed import SummedTarget

# A state with less than this conditional probability is dropped.
NEGLIGIBLE = 1e-13
# Past this many rows, each random point keeps only a stratified sample of its states. A rule's
# errors could not show the noise of that, so past the second its interpolation takes its place.
MOST_ROWS, MOST_ROWS_OF_A_RULE = 250_000, 4_000_000
# Independent points are grouped, since the rows of one point are not independent.
GROUPS = 64


class _Rows(NamedTuple):
    """Joint points, the index of the point that each came from, and its share of that point."""

    points: Array
    owners: Array
    shares: Array


def expanded(
    marginal: Solution, summed: SummedTarget, fill_points: int, rng: np.random.Generator
) -> Solution:
    """The joint solution, with the marginal one's evidence, diagnostics and details."""
    tables = [marginal.samples]
    if interpolation := marginal.interpolation:
        tables.append(interpolation.samples)
        if interpolation.make and len(tables[1].points) > fill_points:
            tables[1] = interpolation.make(fill_points, rng)
        if len(marginal.points) * summed.states > MOST_ROWS_OF_A_RULE:
            del tables[0]
    own, *between = (_weighed(samples, summed, rng) for samples in tables)
    filled = [InterpolatedSample(None, SampleTable(b.weighted, b.points)) for b in between]
    return attrs.evolve(
        solution_of(summed.target, own, False, *filled),
        log_evidence=marginal.log_evidence,
        diagnostics=marginal.diagnostics,
        details=marginal.details,
    )


def _weighed(samples: SampleTable, summed: SummedTarget, rng: np.random.Generator) -> Weighed:
    weighted, design = samples.weighted, samples.weighted.design
    if isinstance(design, Chained):
        each = 1
    elif isinstance(design, Deterministic):
        each = summed.states
    else:
        each = max(1, MOST_ROWS // len(samples.points))
    rows = _rows(samples.points, summed, each, rng)
    with np.errstate(divide="ignore"):
        log_weights = np.log(weighted.weights[rows.owners] * rows.shares)
        embedded = weighted.embedded
        log_embedded = None if embedded is None else np.log(embedded[:, rows.owners] * rows.shares)
    found = weighed(summed.target, rows.points, log_weights, _design(design, rows), log_embedded)
    return found._replace(weighted=attrs.evolve(found.weighted, noise=weighted.noise))


def _design(design: Design, rows: _Rows) -> Design:
    if isinstance(design, Independent):
        design = Replicated(np.linspace(0, rows.owners[-1] + 1, GROUPS + 1).round())
    if isinstance(design, Replicated):
        return Replicated(np.searchsorted(rows.owners, design.edges))
    return design


@np.errstate(all="ignore")
def _rows(points: Array, summed: SummedTarget, each: int, rng: np.random.Generator) -> _Rows:
    """The states of each point: all that matter, or a sample of `each` if those are more."""
    parts = []
    for block in summed.blocks(len(points)):
        joint, logs = summed.joint(points[block])
        logs += summed.at_states(summed.target.log_density, joint)
        shares = special.softmax(np.nan_to_num(logs, nan=-1e300, neginf=-1e300), axis=1)
        if (crowded := (shares > NEGLIGIBLE).sum(1) > each).any():
            marks = each * np.cumsum(shares[crowded], axis=1) + rng.random((crowded.sum(), 1))
            counts = np.minimum(np.floor(marks), each)
            counts[:, -1] = each
            shares[crowded] = np.diff(counts, prepend=0) / each
        owners, states = np.nonzero(shares > NEGLIGIBLE)
        parts.append((joint[owners, states], owners + block.start, shares[owners, states]))
    return _Rows(*map(np.concatenate, zip(*parts, strict=True)))
