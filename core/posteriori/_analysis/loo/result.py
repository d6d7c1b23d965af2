"""Leave-one-out for a Posterior: by reweighting, and by refitting where that cannot be trusted."""

import math

import attrs
import numpy as np

from posteriori._analysis.loo.refits import Refits, RowTerms
from posteriori._analysis.loo.reweighted import reweighted
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array, Function
from posteriori._base.validation import DEFAULT_TOL
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import EPSILON
from posteriori._model.limits import MOST_DENSE_DIM

# An observation is refitted if the weights that leave it out have a larger relative variance, past
# which their tail may be too heavy for an error, or if its error is so many times `tol`.
MOST_VARIANCE, MOST_TOLS = 1.0, 3.0
MOST_NAMED = 8


@attrs.frozen(eq=False, repr=False, kw_only=True)
class LeaveOneOut:
    """How well a model predicts each observation from the others.

    Attributes
    ----------
    elpd
        The sum of `pointwise`, with its numerical error. Higher is better.
    pointwise
        Each observation's log predictive density given the others, in flattened order.
    effective_parameters
        How much better the model predicts the observations that it has seen.
    refitted
        The observations that were too influential for reweighting, and were refitted.
    log_evidence
        The fit's, for `compare`.
    diagnostics
        Every reason to doubt it, those of the fit included.
    """

    elpd: Estimate
    pointwise: Estimate
    effective_parameters: float
    refitted: tuple[int, ...]
    log_evidence: Estimate | None
    normalised: bool
    diagnostics: tuple[Diagnostic, ...]

    @property
    def se(self) -> float:
        """The standard error of `elpd` over observations: how far other data would move it."""
        return standard_error(self.pointwise.value)

    @property
    def converged(self) -> bool:
        return not self.diagnostics

    def __repr__(self) -> str:
        lines = ["IN DOUBT", *(f"  {d}" for d in self.diagnostics)] if self.diagnostics else []
        lines += [
            f"elpd {self.elpd.value:.2f}, standard error {self.se:.2f} over "
            f"{len(self.pointwise.value):,} observations (numerical error {self.elpd.error:.2g})",
            f"{self.effective_parameters:.1f} effective parameters",
        ]
        return "\n".join(
            lines + [f"Refitted without {_named(self.refitted)}"] * bool(self.refitted)
        )


def standard_error(terms: Array) -> float:
    """Of the sum of terms that are one for each observation."""
    return math.sqrt(len(terms) * terms.var())


def _named(indices: tuple[int, ...] | list[int]) -> str:
    more = f" and {len(indices) - MOST_NAMED:,} more" if len(indices) > MOST_NAMED else ""
    shown = ", ".join(map(str, indices[:MOST_NAMED]))
    return f"observation{'s' * (len(indices) > 1)} {shown}{more}"


def leave_one_out(
    solution: Solution, function: Function | None, vectorized: bool, most_refits: int
) -> LeaveOneOut:
    """With the user's function for the terms, or with the model's own."""
    names, source = solution.names, solution.source
    if function is None:
        row_terms = _declared_terms(solution)
        found = reweighted(solution, lambda table: row_terms(table[: names.parameters].T))
    else:

        def table_terms(table: Array) -> Array:
            terms = names.evaluate(function, table, vectorized)
            if terms.dtype.kind not in "fiu" or terms.ndim < 2:
                raise TargetError(
                    "loo needs an array of log likelihoods, one for each observation, but the "
                    f"function gave {terms[0]!r:.80}."
                )
            return np.asarray(terms, dtype=float).reshape(len(terms), -1)

        def row_terms(rows: Array) -> Array:
            return table_terms(rows.T)

        found = reweighted(solution, table_terms)
        # A refit has no derived quantities to give.
        wanted = names.arguments(function, {}).values()
        source = source if all(n in {*names.fitted.shapes, *names.fixed} for n in wanted) else None
    elpd, errors = found.elpd.copy(), np.hypot(found.error(found.deviations), found.outsized)
    tol = max(solution.tol or 0, DEFAULT_TOL)
    unsafe = np.flatnonzero(~((found.variance < MOST_VARIANCE) & (errors < MOST_TOLS * tol)))
    pending = unsafe[np.argsort(-found.variance[unsafe])].tolist()
    doubts, refitted, own_errors, shared_error = [*solution.diagnostics], [], [], 0.0
    # A refit has no gradient, so it cannot serve a model that needed one.
    route = solution.details.get("route", ())
    is_wide = solution.points.shape[1] > MOST_DENSE_DIM or "hamiltonian" in route
    if source is not None and not is_wide and not any(doubt.improper for doubt in doubts):
        refits = Refits(solution, source, row_terms)
        pending = [*dict.fromkeys([*refits.walls(), *pending])]
        refitted, pending = sorted(pending[:most_refits]), pending[most_refits:]
        for i in refitted:
            (whole, troubles), (without, more) = refits.whole, refits.evidence(i)
            elpd[i], errors[i] = whole.value - without.value, math.hypot(whole.error, without.error)
            own_errors.append(without.error)
            shared_error += whole.error
            doubts += [_in_a_refit(doubt, i) for doubt in (*troubles, *more)[:1]]
            if any(doubt.improper for doubt in more):
                errors[i] = own_errors[-1] = math.inf
    if pending:
        doubts.append(_too_influential(pending, can_refit=source is not None, is_wide=is_wide))
    kept = np.ones(len(elpd))
    kept[refitted] = 0
    floor = (solution.weighted.noise + 16 * EPSILON) * np.sqrt(np.abs(found.variance).clip(0, 1))
    floor += 16 * EPSILON * (1 + np.abs(elpd))
    # The whole model's evidence comes from the same points as the reweighting, so those errors add.
    error = math.hypot(float(found.error(found.deviations @ kept)) + shared_error, *own_errors)
    return LeaveOneOut(
        elpd=Estimate(elpd.sum(), error + floor.sum()),
        pointwise=Estimate(elpd, errors + floor),
        effective_parameters=float((found.fitted - elpd).sum()),
        refitted=tuple(refitted),
        log_evidence=solution.log_evidence,
        normalised=solution.normalised,
        diagnostics=tuple(doubts),
    )


def _declared_terms(solution: Solution) -> RowTerms:
    if solution.source is None:
        raise TargetError(
            "This Posterior no longer has its model, as after load or with_priors. Give loo a "
            "function that returns the log likelihood of each observation."
        )
    terms: RowTerms | None = getattr(solution.source.checked(), "pointwise", None)
    if terms is None:
        raise TargetError(
            "loo needs the log likelihood of each observation. Have the likelihood return them, "
            "with po.from_likelihood(..., pointwise=True), or give loo a function that does."
        )
    return terms


def _in_a_refit(doubt: Diagnostic, index: int) -> Diagnostic:
    return attrs.evolve(doubt, cause=f"Without observation {index}: {doubt.cause}")


def _too_influential(indices: list[int], *, can_refit: bool, is_wide: bool) -> Diagnostic:
    remedy = "Call loo on a fresh fit with pointwise=True, which can refit without them."
    if can_refit or is_wide:
        first = "Refit without them yourself." if is_wide else "Raise max_refits."
        remedy = f"{first} If each observation has a parameter of its own, integrate that out."
    return Diagnostic(
        f"Leaving out {_named(indices)} moves the posterior too far for reweighting, so elpd is "
        "probably too high.",
        remedy,
        code="influential",
    )
