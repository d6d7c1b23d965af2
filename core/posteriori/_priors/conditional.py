"""Priors that depend on other parameters."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from scipy import special

from posteriori._base.errors import DOMAIN_ERRORS, TargetError
from posteriori._base.signatures import signature_of
from posteriori._base.types import Array, Function, Values
from posteriori._base.validation import suggestion
from posteriori._priors.from_scipy import as_prior, frozen_arguments, scipy_classes
from posteriori._priors.multivariate import same_support
from posteriori._priors.univariate import (
    Entrywise,
    FrozenPrior,
    Prior,
    between,
    ends_of,
    placed,
    row_sums,
)
from posteriori._space.space import describe
from posteriori._space.supports import Circular, Integer, Interval, Support

TRIAL_LEVELS = np.array([0.01, 0.6, 0.99])
EXTREMES = np.array([-1e30, 1e30])
ROUNDING = 1e-14


@attrs.frozen
class Given:
    """A user's function from other parameters, at one point, to a distribution."""

    function: Function
    support: Support | None = None
    shape: tuple[int, ...] = ()

    def parents(self, known: Collection[str]) -> list[str]:
        """The parameters that the function names."""
        parents = []
        for name, argument in signature_of(self.function).parameters.items():
            if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
                raise TargetError(f"Its function must name its parameters, but takes {argument}.")
            if name in known:
                parents.append(name)
            elif argument.default is argument.empty:
                raise TargetError(
                    f"It depends on {name!r}, which is not a parameter.{suggestion(name, known)}"
                )
        return parents


class Conditional:
    """A `Given`, tied to the parameters of one model.

    The function means what it does at one point, but SciPy takes half a millisecond to build a
    distribution. So it is tried on a batch, with the batch axis first and then last, and a layout
    is kept only if it gives what single points give. Otherwise it is called point by point.

    Parameters
    ----------
    parents
        The supports of the free parameters that the function names.
    fixed
        The values of the others.
    draw_parents
        Maps uniform points, by name, to draws of the parents from their own priors.
    """

    def __init__(
        self,
        given: Given,
        parents: Mapping[str, Support],
        fixed: Mapping[str, Any],
        draw_parents: Callable[[Callable[[int], Array]], Values],
    ) -> None:
        self.function, self.parents, self.fixed = given.function, parents, fixed
        self._shape = given.shape if given.support is None else tuple(given.support.shape)
        self._axis: int | None = None
        self._template: tuple[Any, list[Any]] | None = None
        rng = np.random.default_rng(0)

        def levels(dim: int) -> Array:
            return rng.permuted(np.tile(TRIAL_LEVELS[:, None], dim), axis=0)

        try:
            trial = {k: s.constrain(special.ndtri(levels(s.dim))) for k, s in parents.items()}
            singles = self._tried(trial)
        except TargetError:
            # Values near the origin may be ones that the parents' priors all but rule out.
            singles = self._tried(trial := draw_parents(levels))
        self.example = singles[1]
        self.has_gradient = all(hasattr(single, "gradient") for single in singles)
        self.proper = all(single.proper for single in singles)
        self.support = given.support or _hull([single.support for single in singles])
        self._shape = tuple(self.support.shape)
        if isinstance(singles[0].support, Circular) and isinstance(self.support, Interval):
            self.support = Circular(*ends_of(self.support), self._shape)
        for single in singles:
            self._check_covered(single)
        self.blocks = self.example.blocks if len({s.blocks for s in singles}) == 1 else 1
        if all(isinstance(single, Entrywise) for single in singles):
            self._choose_layout(trial, singles, levels(self.support.dim))

    def _tried(self, trial: Values) -> list[Prior]:
        singles = []
        for row in range(len(TRIAL_LEVELS)):
            try:
                singles.append(self.at(trial, row))
            except DOMAIN_ERRORS as error:
                where = describe({name: trial[name][row] for name in self.parents})
                raise TargetError(f"At {where}: {error}") from error
        return singles

    def at(self, values: Values, row: int) -> Prior:
        """The distribution at one row of the parents' values."""
        named = {name: value[row].copy() for name, value in self._typed(values).items()}
        single = as_prior(self.function(**named, **self.fixed))
        if isinstance(single, Entrywise):
            single = single.broadcast(self._shape)
        _ = single.support  # This is what refuses invalid arguments.
        return single

    def _typed(self, values: Values) -> Values:
        """The parents' values, as integers where they are discrete."""
        return {
            name: values[name].astype(np.int64) if isinstance(support, Integer) else values[name]
            for name, support in self.parents.items()
        }

    def _check_covered(self, single: Prior) -> None:
        ours, theirs = self.support, single.support
        if theirs.shape != ours.shape:
            raise TargetError(f"Its distribution has shape {theirs.shape}, not {ours.shape}.")
        if isinstance(ours, Integer) and isinstance(theirs, Integer):
            self._check_ends(*ends_of(theirs), circular=False)
        elif isinstance(ours, Interval) and isinstance(theirs, Interval):
            self._check_ends(*ends_of(theirs), isinstance(theirs, Circular))
        elif not same_support(ours, theirs):
            raise TargetError(f"Its distribution is on {theirs}, not on {ours}.")

    def _check_ends(
        self, lower: Array, upper: Array, circular: bool, batch_last: bool = False
    ) -> None:
        """Refuse mass outside the support, whose loss would change the parents' priors."""
        support = self.support
        assert isinstance(support, Interval | Integer)
        least, most = (end[..., None] if batch_last else end for end in ends_of(support))
        if not (circular or (lower < least).any() or (upper > most).any()):
            return
        # SciPy's ends are a location plus a scale, so they carry the rounding of both.
        slack = ROUNDING * sum(np.nan_to_num(np.abs(end), posinf=0) for end in (lower, upper))
        if circular:
            wrong = np.abs((upper - lower) - (most - least)) > slack + 1e-6 * (upper - lower)
        else:
            wrong = (lower < least - slack) | (upper > most + slack)
        if (wrong & (lower < upper)).any():
            raise TargetError(
                f"A distribution that depends on {', '.join(self.parents)} does not fit in its "
                f"support, {support}. Give po.given a support that holds it at all their values, "
                "or cut the distribution with po.truncated."
            )

    def _choose_layout(self, trial: Values, singles: Sequence[Prior], uniform: Array) -> None:
        pairs = zip(singles, uniform[:, None], strict=True)
        drawn = np.concatenate([single.from_unit_cube(row) for single, row in pairs])
        expected = np.concatenate([s.log_density(drawn[i, None]) for i, s in enumerate(singles)])
        # A batch as long as no other axis cannot be mistaken for one.
        taken = {*self._shape, *(n for value in trial.values() for n in value.shape[1:])}
        rows = np.arange(next(n for n in itertools.count(7) if n not in taken)) % len(singles)
        batch = {name: trial[name][rows] for name in self.parents}
        # The last rows are far out, so that any reduction over the batch disturbs the others.
        for name, support in self.parents.items():
            batch[name][-2:] = support.constrain(np.tile(EXTREMES[:, None], support.dim))
        for axis in (0, -1):
            self._axis = axis
            try:
                made = self.function(**(named := self._laid_out(batch)), **self.fixed)
                found = row_sums(self._applied(as_prior(made), "log_densities", drawn[rows]))[:-2]
            except Exception:  # It works at single points, so it is only not written for batches.
                continue
            if np.isfinite(found).all() and np.allclose(found, expected[rows[:-2]], 1e-11, 1e-11):
                self._learn_template(made, named, len(rows))
                return
        self._axis = None

    def _learn_template(self, frozen: Any, named: Values, count: int) -> None:
        """If the function only passes its arguments on to SciPy, it need not be called again."""
        if "rv_continuous_frozen" in scipy_classes(frozen):
            names = {id(value): name for name, value in named.items()}
            slots = [names.get(id(argument), argument) for argument in frozen_arguments(frozen)]
            if all(isinstance(slot, str) or count not in np.shape(slot) for slot in slots):
                self._template = frozen.dist, slots

    def _laid_out(self, values: Values) -> Values:
        values = self._typed(values)
        if self._axis == -1:
            return {name: np.moveaxis(values[name], 0, -1).copy() for name in self.parents}
        laid = {}
        for name in self.parents:
            count, *own = values[name].shape
            laid[name] = (
                values[name].reshape(count, *[1] * (len(self._shape) - len(own)), *own).copy()
            )
        return laid

    def _for_batch(self, values: Values) -> Prior:
        named = self._laid_out(values)
        if not self._template:
            return as_prior(self.function(**named, **self.fixed))
        family, slots = self._template
        return FrozenPrior(
            family, [named[slot] if isinstance(slot, str) else slot for slot in slots]
        )

    def _applied(self, batch: Prior, method: str, at: Array) -> Array:
        """A method of a whole batch's distribution, applied to `at`, `(n, *shape)`."""
        last = self._axis == -1
        at = np.moveaxis(at, 0, -1) if last else at
        if (
            not isinstance(batch, Entrywise)
            or np.broadcast_shapes(batch.shape, at.shape) != at.shape
        ):
            raise TargetError(f"The distribution changed its kind or its shape, to {batch!r}.")
        self._check_ends(batch.lower, batch.upper, batch.circular, batch_last=last)
        found = np.where(batch.lower < batch.upper, getattr(batch, method)(at), np.nan)
        return np.moveaxis(found, -1, 0) if last else found

    def _one_by_one(self, values: Values, at: Array, method: str, found: Array) -> Array:
        for row in range(len(at)):
            try:
                single = self.at(values, row)
            except DOMAIN_ERRORS:
                continue
            self._check_covered(single)
            found[row] = getattr(single, method)(at[row, None])[0]
        return found

    def log_density(self, own: Array, values: Values) -> Array:
        """The log density of a batch `own`, given the parents in `values`; NaN if undefined."""
        if self._axis is None:
            return self._one_by_one(values, own, "log_density", np.full(len(own), np.nan))
        return row_sums(self._applied(self._for_batch(values), "log_densities", own))

    def block_log_densities(self, own: Array, values: Values) -> Array:
        """The independent terms of `log_density`, `(n, blocks)`."""
        if self.blocks == 1:
            return self.log_density(own, values)[:, None]
        if self._axis is None:
            found = np.full((len(own), self.blocks), np.nan)
            return self._one_by_one(values, own, "block_log_densities", found)
        return self._applied(self._for_batch(values), "log_densities", own).reshape(len(own), -1)

    def own_gradient(self, own: Array, values: Values) -> Array:
        """That of `log_density` by `own`, for a distribution that `has_gradient`."""
        return self._one_by_one(values, own, "gradient", np.full(own.shape, np.nan))

    def from_unit_cube(self, uniform: Array, values: Values) -> Array:
        """Uniform points `(n, dim)` as draws, given the parents in `values`."""
        shape = (len(uniform), *self._shape)
        if self._axis is None:
            drawn = self._one_by_one(values, uniform, "from_unit_cube", np.full(shape, np.nan))
        else:
            drawn = self._applied(self._for_batch(values), "draw", uniform.reshape(shape))
        return placed(drawn, self.support)


def in_hierarchy(parts: Mapping[str, object]) -> set[str]:
    """The names whose priors depend on others, and those that they depend on."""
    return {
        member
        for name, part in parts.items()
        if isinstance(part, Conditional)
        for member in (name, *part.parents, *part.fixed)
    }


def _hull(supports: Sequence[Support]) -> Support:
    """A support that holds all of these: an end that moves with the parents is left open."""
    if all(isinstance(s, Integer) for s in supports):
        cells = _hull([s.cells for s in supports if isinstance(s, Integer)])
        assert isinstance(cells, Interval)
        return between(*ends_of(cells), cells.shape, discrete=True)
    first, intervals = supports[0], [s for s in supports if isinstance(s, Interval)]
    if len(intervals) < len(supports) or all(same_support(s, first) for s in supports):
        return first
    lower, upper = np.array([s.lower for s in intervals]), np.array([s.upper for s in intervals])
    if isinstance(first, Circular):
        half = ((upper[0] - lower[0]) / 2).reshape(first.shape)
        return Circular(-half, half, first.shape)
    lower = np.where(np.isclose(lower, lower[0], ROUNDING, 0).all(0), lower[0], -np.inf)
    upper = np.where(np.isclose(upper, upper[0], ROUNDING, 0).all(0), upper[0], np.inf)
    return Interval(lower.reshape(first.shape), upper.reshape(first.shape), first.shape)
