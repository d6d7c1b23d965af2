"""The wrapper through which every method sees a target: counts, budget and checks on values."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from posteriori._base.errors import BudgetExhausted, TargetError
from posteriori._base.types import Array
from posteriori._evaluation.breakdown import INQUIRY_COST, Breakdowns
from posteriori._evaluation.dispatch import BatchFunction, Dispatcher
from posteriori._evaluation.exceptions import find_sound_row, is_from_user
from posteriori._evaluation.gradients import Scores, SideBySide, scores_where
from posteriori._evaluation.journal import spans
from posteriori._evaluation.prior_bound import PriorBound
from posteriori._evaluation.views import TargetView
from posteriori._model.model import Model
from posteriori._model.protocols import Target
from posteriori._model.user_density import VECTORIZED_RULE, pandas_hint

DEFAULT_BUDGET = 4_000_000
DOUBLE, SINGLE = 2.0**-52, 2.0**-23
KEPT_FAULTS = 100_000
# A constant this far below the best value seen stands for zero density.
SENTINEL_DEPTH = 80.0
TRIAL_ROWS = 6
# A batch is copied several times on its way to the function, so a larger one goes in blocks.
MOST_NUMBERS_AT_ONCE = 2**22


def precision(target: Target) -> float:
    """The relative rounding error of the target's values: 2e-16, or 1e-7 for float32."""
    return float(getattr(target, "precision", DOUBLE))


class MonitoredTarget(TargetView):
    """A target, with its optional protocols, that is counted, budgeted and checked.

    Attributes
    ----------
    faults
        Batches of free points where the density was NaN, or raised an error that was passed over.
    joint
        From free points to the kernel's value and then the whole gradient, side by side; or None.
    search
        The user's factor for the effort of a search for modes.
    earlier
        The `modes` and the `proposal` of an earlier Posterior, if the user gave one as `start=`.
    searches
        The `Modes` that methods have reported, by `report_modes`.
    passes_over_errors
        Whether any exception that is due to its point is a fault, as a domain error always is.
        Whoever sets this must call `raise_error_at` for the faults that turn out to matter.
    lowest, highest
        The range of the finite values that the user's function returned.
    """

    def __init__(
        self, target: Target, budget: int = DEFAULT_BUDGET, dispatcher: Dispatcher | None = None
    ) -> None:
        if not (hasattr(target, "space") and hasattr(target, "log_density")):
            raise TargetError(
                f"Expected a target, but got {target!r}. "
                "Make one with po.from_log_density or po.from_likelihood."
            )
        super().__init__(target)
        self.budget = budget
        self.search = getattr(target, "search", 1.0)
        self.searches: list[Any] = []
        self.dispatcher = dispatcher or Dispatcher()
        self.model = target if isinstance(target, Model) else None
        self.evaluations = 0
        self.fault_count = 0
        self.faults: list[Array] = []
        self.passes_over_errors = False
        self._sound_row: Array | None = None
        self.lowest, self.highest = np.inf, -np.inf
        self._highest_total = -np.inf
        self._highest_point = np.zeros(self.space.dim)
        self._single = True
        self._sentinels: list[float] = []
        self.kernel: Any = target.log_density
        if self.model:
            self.kernel = copy.copy(self.model.kernel)
            self.kernel.hid_nan = False
        self._vectorized = self.model is None or self.model.kernel.vectorized
        self._rows_checked = not self._vectorized
        self.gradient = self._counted("gradient")
        self.hessian = self._counted("hessian")
        self.joint = _joint_of(target) if self.gradient else None
        self.value_and_gradient = self._value_and_gradient if self.joint else None
        self._densities_by_joint = self.model.densities_by_joint if self.model else 0
        self.log_prior_gradient = getattr(target, "log_prior_gradient", None)
        self.start = getattr(target, "start", None)
        self.earlier = getattr(target, "earlier", None)
        self.priors = getattr(target, "priors", None)
        self.proper = getattr(target, "proper", True)
        self.normalised = getattr(target, "normalised", False)
        self.log_prior = getattr(target, "log_prior", None)
        self.from_unit_cube = getattr(target, "from_unit_cube", None)

    @property
    def remaining(self) -> int:
        return self.budget - self.evaluations

    @property
    def best(self) -> tuple[Array, float]:
        """The free point with the highest log density so far, and that density."""
        return self._highest_point, float(self._highest_total)

    @property
    def precision(self) -> float:
        varied = self.evaluations > 16 and self.lowest < self.highest
        return SINGLE if self._single and varied else DOUBLE

    def _spend(self, count: int) -> None:
        if count > self.remaining:
            raise BudgetExhausted(
                f"The method needs more than max_evaluations={self.budget:,} before it has any "
                f"result: it has used {self.evaluations:,} and asks for {count:,} more."
            )
        self.evaluations += count

    def map(self, kind: str, function: BatchFunction, rows: Array) -> Array:
        """Evaluate any function of the user's: counted, recorded, and spread over the workers."""
        self._spend(len(rows) * getattr(function, "cost", 1))
        return self.dispatcher.map(kind, function, rows)

    def _counted(self, kind: str) -> Callable[[Array], Array] | None:
        if (function := getattr(self.target, kind, None)) is None:
            return None
        return functools.partial(self._derivative, kind, function)

    def _derivative(self, kind: str, function: BatchFunction, points: Array) -> Array:
        """An exception gives NaN if it comes only from points whose density is negligible."""
        try:
            return self.map(kind, function, points)
        except Exception as error:
            if not (self.passes_over_errors and is_from_user(error)):
                raise
            needed = self.log_density(points) > self._highest_total - SENTINEL_DEPTH
            if needed.all():
                raise
        kept = self.map(kind, function, points[needed])
        found = np.full((len(points), *kept.shape[1:]), np.nan)
        found[needed] = kept
        return found

    def raise_error_at(self, faults: Array) -> None:
        """Let the user's own exception through, if one was passed over at any of these points."""
        if self.model:
            strict = self.kernel.with_sound_row(None)
            self.dispatcher.afresh(strict, self.space.natural(faults), 1)

    @functools.cached_property
    def _bound(self) -> PriorBound | None:
        return PriorBound.of(self.model)

    @functools.cached_property
    def _breakdowns(self) -> Breakdowns | None:
        return Breakdowns(self._bound) if self._bound else None

    @property
    def typical_log_prior(self) -> float | None:
        """The lower quartile of the log prior at its own draws, if it can be drawn from."""
        return self._bound.typical if self._bound else None

    def log_density(self, points: Array) -> Array:
        return self._scores(self._as_points(points), with_gradient=False)[0]

    def _value_and_gradient(self, points: Array) -> Scores:
        values, gradients = self._scores(self._as_points(points), with_gradient=True)
        gradients[values == -np.inf] = np.nan
        return values, gradients

    def _as_points(self, points: Array) -> Array:
        points = np.asarray(points, dtype=float)
        if points.ndim != 2 or points.shape[1] != self.space.dim:
            raise TypeError(f"log_density takes shape (n, {self.space.dim}), not {points.shape}.")
        return points

    def _scores(self, points: Array, with_gradient: bool) -> Scores:
        """The log densities and the gradients, which have no columns unless they are wanted."""
        if points.size > MOST_NUMBERS_AT_ONCE:
            blocks = spans(len(points), max(1, MOST_NUMBERS_AT_ONCE // self.space.dim))
            found = [self._scores(points[block], with_gradient) for block in blocks]
            values, gradients = map(np.concatenate, zip(*found, strict=True))
            return values, gradients
        width = self.space.dim * with_gradient
        of_finite = functools.partial(self._of_finite, width)
        return scores_where(np.isfinite(points).all(1), of_finite, width, points)

    def _of_finite(self, width: int, points: Array) -> Scores:
        rows, base = self.model.base(points) if self.model else (points, np.zeros(len(points)))
        within_bound = functools.partial(self._within_bound, width)
        return scores_where(np.isfinite(base), within_bound, width, points, rows, base)

    def _within_bound(self, width: int, points: Array, rows: Array, base: Array) -> Scores:
        """The density is taken as zero without a call where the prior rules a point out."""
        excluded = self._bound.excluded(points, rows, base) if self._bound else None
        if self._breakdowns and self._breakdowns.limits:
            past = self._breakdowns.beyond(points, base)
            excluded = past if excluded is None else excluded | past
        score = functools.partial(self._total, width)
        if excluded is None:
            return score(points, rows, base)
        total, gradients = scores_where(~excluded, score, width, points, rows, base)
        # The prior bounds nothing until the likelihood has shown what a point must compete with.
        if self._has_only_zeros and excluded.any():
            total[excluded], gradients[excluded] = score(
                points[excluded], rows[excluded], base[excluded]
            )
        return total, gradients

    @property
    def _has_only_zeros(self) -> bool:
        """Whether every value so far is zero density, or one very low stand-in for it."""
        return self.highest == -np.inf or self.lowest == self.highest < -SENTINEL_DEPTH

    def _total(self, width: int, points: Array, rows: Array, base: Array) -> Scores:
        if width:
            found, gradients = self._call_jointly(points, rows)
        else:
            found, gradients = self._values_alone(points, rows), np.empty((len(points), 0))
        if self._breakdowns:
            parts = self._parts if self.remaining >= INQUIRY_COST else None
            self._breakdowns.screen(points, found, base, parts)
        record = self._highest_total
        total = self._screened(found, base, points)
        if self._bound and self.highest > -np.inf:
            self._bound.include(self._highest_total - self.highest)
            if self._highest_total > record:
                self._bound.note_best(points[total.argmax()])
        return total, gradients

    def _values_alone(self, points: Array, rows: Array) -> Array:
        """The count is this run's own, so a target's second run has the bits of its first."""
        self._densities_by_joint -= len(points)
        if self.joint and self._densities_by_joint >= 0:
            return self._call_jointly(points, rows)[0]
        return self._evaluate(rows)

    def _call_jointly(self, points: Array, rows: Array) -> Scores:
        """The kernel's values, and the gradients of the whole density."""
        assert self.joint is not None
        try:
            table = self.map("value_and_gradient", self.joint, points)
        except Exception as error:
            if not (self.passes_over_errors and is_from_user(error)):
                raise
            # Apart, each of the two knows which exceptions to pass over.
            assert self.gradient is not None
            return self._evaluate(rows), self.gradient(points)
        found = table[:, 0].copy()
        if (infinite := found == np.inf).any():
            found[infinite] = self._call(rows[infinite])  # This tells overflow from a slip.
        return found, np.ascontiguousarray(table[:, 1:])

    def _parts(self, points: Array) -> tuple[Array, Array]:
        """The unscreened log likelihood, and the log prior."""
        assert self.model is not None
        rows, base = self.model.base(points)
        if not np.isfinite(base).all():
            return np.full(len(points), -np.inf), base
        return self._call(rows), base

    def _passing_over(self, rows: Array) -> Array:
        """The kernel's values. After its first exception it is given a row that works."""
        try:
            return self.dispatcher.map("log_density", self.kernel, rows)
        except Exception as error:
            if not (self.passes_over_errors and self.model and is_from_user(error)):
                raise
            if self._sound_row is None:
                self._sound_row = find_sound_row(self.model, rows)
            if self._sound_row is None or self.kernel.sound_row is not None:
                raise
            first_error = error
        self.kernel = self.kernel.with_sound_row(self._sound_row)
        found = self.dispatcher.map("log_density", self.kernel, rows)
        if not np.isnan(found).any():
            raise first_error
        return found

    def _call(self, rows: Array) -> Array:
        self._spend(len(rows))
        found = np.array(self._passing_over(rows), dtype=float)
        if self._sound_row is None and (finite := np.isfinite(found)).any() and self.model:
            self._sound_row = rows[finite.argmax()].copy()
        if self.model is None and (found.shape != (len(rows),) or (found == np.inf).any()):
            raise TargetError(
                f"log_density must give one number below +inf for each of {len(rows)} points, "
                f"but gave {found!r:.200}."
            )
        return found

    def _evaluate(self, rows: Array) -> Array:
        if self._vectorized and self.dispatcher.batch_size is None and len(rows) > TRIAL_ROWS:
            # A small trial comes first, since a whole batch may multiply the data out of memory.
            trial, rest = rows[:TRIAL_ROWS], rows[TRIAL_ROWS:]
            found = self._call(trial)
            self._compare_rows(trial, found, calibrate=True)
            return np.concatenate([found, self._evaluate(rest)])
        found = self._call(rows)
        if not self._rows_checked and np.isfinite(found).sum() > 3 and self.remaining >= 3:
            self._compare_rows(rows, found, calibrate=False)
        return found

    def _compare_rows(self, rows: Array, found: Array, calibrate: bool) -> None:
        """Evaluate the best few rows again in other company, which must not change them."""
        best = np.sort(np.argsort(-found)[:3])[::-1]
        if calibrate:
            self._spend(len(best))
            again = self.dispatcher.calibrate(self.kernel, rows[best])
        else:
            again = self._call(rows[best])
        first = found[best]
        finite = np.isfinite(first)
        self._rows_checked = bool(finite.all())
        rounding = 1e-4 if _fits_single(first[finite]) else 1e-10
        with np.errstate(invalid="ignore"):
            changed = finite & ~(np.abs(again - first) <= 1e-3 + rounding * np.abs(first))
        if changed.any():
            if not np.array_equal(again, self._call(rows[best]), equal_nan=True):
                # The function is random, which is for the verdict to weigh.
                self._rows_checked = True
                return
            at = changed.argmax()
            where = self.model.kernel.where(rows[best[at]]) if self.model else rows[best[at]]
            raise TargetError(
                f"At {where} the log density was {first[at]:.9g} in one batch and {again[at]:.9g} "
                f"in another, so it mixes rows. {VECTORIZED_RULE}"
            )

    def _screened(self, found: Array, base: Array, points: Array) -> Array:
        """The log density, with faults and sentinels as zero. Keeps what the verdict needs."""
        finite, low = found, found.min()
        if not low > -np.inf:
            if (faulty := np.isnan(found)).any():
                if self.fault_count < KEPT_FAULTS:
                    self.faults.append(points[faulty])
                self.fault_count += int(faulty.sum())
                found[faulty] = -np.inf
            finite = found[found > -np.inf]
            if not len(finite):
                return found
            low = finite.min()
        self.lowest, self.highest = min(self.lowest, low), max(self.highest, finite.max())
        self._single = self._single and _fits_single(finite)
        total: Array = found + base
        if total[top := total.argmax()] > self._highest_total:
            self._highest_total, self._highest_point = total[top], points[top].copy()
        if low < self.highest - SENTINEL_DEPTH or low < -1e17:
            deep = (total < self._highest_total - SENTINEL_DEPTH) | (found < -1e17)
            self._learn_sentinel(found[deep], points[deep])
            for sentinel in self._sentinels:
                total[deep & (found == sentinel)] = -np.inf
        return total

    def _learn_sentinel(self, found: Array, points: Array) -> None:
        """A sentinel is a very low value that is the same at points which are far from alike."""
        ranked = np.sort(found[found > -np.inf])
        repeated = ranked[3:][ranked[3:] == ranked[:-3]]
        if not len(repeated) or len(self._sentinels) >= 8:
            return
        values, counts = np.unique(repeated, return_counts=True)
        value = values[counts.argmax()]
        if value in self._sentinels or (value > self.highest - SENTINEL_DEPTH and value > -1e17):
            return
        # Symmetry and rounding repeat honest values too, but only among mirrored or close points,
        # or along an axis that no longer matters.
        sizes = np.sort(np.abs(points[found == value]), axis=0)
        distinct = (np.diff(sizes, axis=0) > 1e-3 * sizes[1:]).sum(0)
        if distinct.min() >= 3:
            self._sentinels.append(value)

    def refuse_as_empty(self) -> NoReturn:
        """Say that no point tried had any density."""
        cause = None
        message = f"The density is zero at all {self.evaluations:,} points tried"
        if self.faults:
            point = self.faults[0][0]
            if self.model:
                cause = self.model.kernel.failure(self.space.natural(point[None])[0])
            what = f"raised {cause!r}" if cause else "returned NaN"
            message += f"; at {self.space.describe(point)} it {what}"
        if self._vectorized and (hint := pandas_hint(cause)):
            raise TargetError(f"{message}.{hint}") from cause
        raise TargetError(
            f"{message}. Check the function, its data and the supports, or give start= values "
            "where the density is positive."
        ) from cause


def _joint_of(target: Target) -> BatchFunction | None:
    if isinstance(target, Model):
        return target.joint
    together = getattr(target, "value_and_gradient", None)
    return SideBySide(together) if together else None


def _fits_single(values: Array) -> bool:
    """Whether every value has the 24 significant bits of a float32, or fewer."""
    return not (np.ascontiguousarray(values).view(np.uint64) & np.uint64(2**29 - 1)).any()


def refuse_as_empty(target: Target) -> NoReturn:
    """Raise the TargetError for a target that had no density at any point tried."""
    while not isinstance(target, MonitoredTarget) and hasattr(target, "target"):
        target = target.target
    if isinstance(target, MonitoredTarget):
        target.refuse_as_empty()
    raise TargetError("The density is zero at every point tried. Give start= values.")
