"""Ranking models by how well they predict."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np
lazy from scipy import optimize

from posteriori._analysis.loo.result import LeaveOneOut, standard_error
from posteriori._analysis.summary import DROPPED_CONSTANTS, text_table
from posteriori._analysis.verdict import warn
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError, import_extra
from posteriori._base.estimate import Estimate
from posteriori._base.float_errors import tolerant
from posteriori._base.types import Array
from posteriori._results.posterior import MAX_REFITS, Posterior, remembered_loo

FORMATS = {
    "elpd": ".2f",
    "se": ".2f",
    "difference": ".2f",
    "difference_se": ".2f",
    "weight": ".3f",
    "log_evidence": ".2f",
}


@attrs.frozen(eq=False, repr=False)
class Ranking(Mapping[Any, dict[str, Any]]):
    """For each model, best first, a dict of these.

    - `elpd`, an Estimate, and its standard error `se` over observations.
    - `difference` from the best, an Estimate, and its standard error `difference_se`.
    - `weight` in the mixture of the models that predicts best.
    - `log_evidence`, an Estimate or None.
    """

    _rows: dict[Any, dict[str, Any]]
    diagnostics: tuple[Diagnostic, ...]
    notes: tuple[str, ...]

    @property
    def converged(self) -> bool:
        """Whether no fit or refit is in doubt."""
        return not self.diagnostics

    def __getitem__(self, name: Any) -> dict[str, Any]:
        return self._rows[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def to_pandas(self) -> Any:
        """A pandas frame with a row for each model, and each Estimate followed by its error."""
        return import_extra("pandas", "pandas").DataFrame(
            [_flattened(row) for row in self.values()], index=[*self]
        )

    def __repr__(self) -> str:
        rows = [["", *(key.replace("_", " ") for key in FORMATS), "numerical error"]]
        for name, row in self.items():
            flat = _flattened(row)
            cells = ["" if np.isnan(flat[k]) else format(flat[k], s) for k, s in FORMATS.items()]
            error = np.fmax(flat["elpd error"], flat["log_evidence error"])
            rows.append([str(name), *cells, f"{error:.1g}"])
        verdict = ["IN DOUBT", *(f"  {d}" for d in self.diagnostics)] if self.diagnostics else []
        return "\n".join([*verdict, text_table(rows), *self.notes])


def _flattened(row: Mapping[str, Any]) -> dict[str, float]:
    flat: dict[str, float] = {}
    for key, cell in row.items():
        if cell is None or isinstance(cell, Estimate):
            flat[key], flat[f"{key} error"] = (
                (np.nan,) * 2 if cell is None else (cell.value, cell.error)
            )
        else:
            flat[key] = cell
    return flat


@tolerant
def compare(models: Mapping[Any, Posterior | LeaveOneOut]) -> Ranking:
    """Rank models of the same observations by leave-one-out.

    Parameters
    ----------
    models
        Posteriors with a pointwise likelihood, or what their `loo` gave, by name.

    Warns
    -----
    ConvergenceWarning
        If any fit or refit is in doubt.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27(5); Yao et al. (2018), Bayesian
    Analysis 13(3), for the stacking weights.
    """
    if not isinstance(models, Mapping) or not models:
        raise TargetError("Give the models by name, as in compare({'normal': a, 'robust': b}).")
    results = {name: _loo_of(name, model) for name, model in models.items()}
    if len(set((sizes := {k: len(r.pointwise.value) for k, r in results.items()}).values())) > 1:
        raise TargetError(f"The models must be of the same observations, but they have {sizes}.")
    results = dict(sorted(results.items(), key=lambda item: -item[1].elpd.value))
    best = next(iter(results.values()))
    weights = stacking_weights(np.array([result.pointwise.value for result in results.values()]))
    rows, doubts = {}, []
    for (name, result), weight in zip(results.items(), weights.tolist(), strict=True):
        error = 0 if result is best else np.hypot(result.elpd.error, best.elpd.error)
        rows[name] = {
            "elpd": result.elpd,
            "se": result.se,
            "difference": Estimate(result.elpd.value - best.elpd.value, error),
            "difference_se": standard_error(result.pointwise.value - best.pointwise.value),
            "weight": weight,
            "log_evidence": result.log_evidence,
        }
        doubts += [attrs.evolve(d, cause=f"In {name}: {d.cause}") for d in result.diagnostics]
    warn(doubts)
    dropped = any(r.log_evidence is not None and not r.normalised for r in results.values())
    return Ranking(rows, tuple(doubts), (DROPPED_CONSTANTS,) * dropped)


def _loo_of(name: Any, model: Posterior | LeaveOneOut) -> LeaveOneOut:
    if isinstance(model, LeaveOneOut):
        return model
    if not isinstance(model, Posterior):
        raise TargetError(f"{name} must be a Posterior or what its loo gave, not {model!r:.80}.")
    try:
        return remembered_loo(model._solution, MAX_REFITS)
    except TargetError as error:
        raise TargetError(
            f"{name} cannot be compared. {error} By evidence alone, use po.model_probabilities."
        ) from error


def stacking_weights(log_densities: Array) -> Array:
    """The mixture of the rows, `(models, observations)`, with the highest total log density."""
    densities = np.exp(np.nan_to_num(log_densities - log_densities.max(0), nan=-np.inf))

    def loss(weights: Array) -> tuple[float, Array]:
        # Its minimum over all positive weights has them sum to one, so no constraint is needed.
        mixed = weights @ densities + 1e-300
        return weights.sum() - np.log(mixed).mean(), 1 - densities @ (1 / mixed) / len(mixed)

    count, options = len(densities), {"ftol": 1e-15, "gtol": 1e-10}
    found = optimize.minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-12, 1)] * count, options=options
    )
    return np.asarray(found.x / found.x.sum())
