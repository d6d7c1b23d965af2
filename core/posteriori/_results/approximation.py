"""The result of an Approximator."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
lazy from scipy.stats import qmc

from posteriori._analysis.summary import (
    LEVELS,
    ApproximateSummary,
    Interval,
    level_title,
    unmeasured,
)
from posteriori._base.diagnostic import Diagnostic, as_diagnostics
from posteriori._base.errors import TargetError
from posteriori._base.float_errors import tolerant_methods
from posteriori._base.types import Array, Seed, Values
from posteriori._base.validation import as_count, as_shares
from posteriori._estimation.designs import Independent
from posteriori._estimation.quantities import Names
from posteriori._estimation.sample_table import SampleTable
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._model.protocols import Distribution
from posteriori._space.space import Space

PLOTTED_DRAWS, PLOTTED_NUMBERS = 40_000, 2**25
SUMMARY_POINTS, SUMMARY_NUMBERS = 2**15, 2**23
# Fewer points than this, as a wide model gets, cannot place a quantile to the digits shown.
ROUGH_POINTS = 2**12
# Draws outside the support are redrawn, so many at a time, until the share inside proves too low.
LEAST_REDRAWN, LEAST_INSIDE = 256, 1e-3
# A summary mentions this share of the mass outside the support.
NOTABLE_OUTSIDE = 1e-3
ALL_OUTSIDE = "Almost none of this approximation lies inside the support."


@tolerant_methods
@attrs.frozen(eq=False, kw_only=True, repr=False)
class Approximation:
    """A tractable distribution that stands in for a posterior. Its error is not measured.

    An Approximator gives the first field, and may give the next two.

    Attributes
    ----------
    distribution
        Of free points: it has `sample(n, rng)` and `log_density(points)`.
    log_evidence
        The method's estimate as a plain number, or None.
    diagnostics
        Reasons to doubt the fit, beyond its being an approximation.
    """

    distribution: Distribution
    log_evidence: float | None = None
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    space: Space | None = None
    evaluations: int = 0

    def _named_space(self) -> Space:
        if self.space is None:
            raise TypeError("This Approximation has no parameter names. Get it by po.approximate.")
        return self.space

    def draws(self, n: int, *, rng: Seed = None) -> Values:
        """`n` independent draws of natural values by name. Any outside the support are redrawn."""
        space, rng = self._named_space(), np.random.default_rng(rng)
        n = as_count(n, space.layout.size)
        points, drawn = np.empty((0, space.dim)), 0
        while len(points) < n:
            if LEAST_INSIDE * drawn > len(points) + 10:
                raise TargetError(ALL_OUTSIDE)
            size = max(n - len(points), LEAST_REDRAWN if drawn else 1)
            found, drawn = self.distribution.sample(size, rng), drawn + size
            points = np.concatenate([points, found[np.isfinite(found).all(1)]])
        return space.constrain(points[:n])

    def summary(self, levels: Sequence[float] = LEVELS) -> ApproximateSummary:
        """The means, sds and quantiles of the natural values under this approximation."""
        space, shares = self._named_space(), as_shares("A level", levels).ravel().tolist()
        names = Names.of(space)
        points = self._even_points(space.dim)
        inside = np.isfinite(points).all(1)
        if not inside.any():
            raise TargetError(ALL_OUTSIDE)
        weights = np.full(inside.sum(), 1 / inside.sum())
        with np.errstate(all="ignore"):
            table = names.unwrapped(space.natural(points[inside]).T, weights)
            columns = {"mean": table.mean(1), "sd": table.std(1)}
            found = np.quantile(table, [*shares, 0.5], axis=1)
        columns |= {level_title(share): found[i] for i, share in enumerate(shares)}
        state = "APPROXIMATION IN DOUBT" if self.diagnostics else "Approximation"
        header = [f"{state}, from {self.evaluations:,} evaluations. Its error is not measured."]
        header += [f"  {diagnostic}" for diagnostic in self.diagnostics]
        footer = [] if self.log_evidence is None else [f"log evidence {self.log_evidence:.4f}"]
        if (outside := 1 - inside.mean()) > NOTABLE_OUTSIDE:
            footer.append(f"{outside:.1%} of it lies outside the support, and is cut off.")
        if len(points) < ROUGH_POINTS:
            footer.append(f"These figures rest on {len(points):,} points, and so are rough.")
        return ApproximateSummary(
            header,
            space.layout.labels,
            columns,
            footer,
            caveat=state,
            interval=Interval.between(shares, unmeasured(found.T)),
            names=names,
        )

    def _even_points(self, dim: int) -> Array:
        """The same points every time, spread evenly if the distribution maps the unit cube."""
        power = int(math.log2(min(SUMMARY_POINTS, SUMMARY_NUMBERS // dim)))
        rng = np.random.default_rng(0)
        from_unit_cube = getattr(self.distribution, "from_unit_cube", None)
        if not from_unit_cube or dim > qmc.Sobol.MAXDIM:
            return self.distribution.sample(2**power, rng)
        return np.asarray(from_unit_cube(qmc.Sobol(dim, rng=rng).random_base2(power) + 2.0**-31))

    def __repr__(self) -> str:
        if self.space is None:
            return f"Approximation({self.distribution!r}, log_evidence={self.log_evidence})"
        return repr(self.summary())


def as_draws(approximation: Approximation) -> Solution:
    """Enough of its draws to be plotted as a posterior is."""
    space = approximation._named_space()
    count = min(PLOTTED_DRAWS, PLOTTED_NUMBERS // space.layout.size)
    drawn = approximation.draws(count, rng=0)
    table = np.concatenate([values.reshape(count, -1).T for values in drawn.values()])
    weighted = WeightedSample(table, np.full(count, 1 / count), Independent(count))
    return Solution(
        samples=SampleTable(weighted, space.unconstrain(drawn)),
        names=Names.of(space),
        log_evidence=None,
        diagnostics=approximation.diagnostics,
    )
