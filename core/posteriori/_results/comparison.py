"""Comparing models by their evidence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posteriori._analysis.summary import DROPPED_CONSTANTS, text_table
from posteriori._analysis.verdict import held_to, warn
from posteriori._base.diagnostic import Diagnostic, as_diagnostics
from posteriori._base.errors import TargetError
from posteriori._base.estimate import Estimate
from posteriori._base.float_errors import tolerant
from posteriori._base.types import Array
from posteriori._base.validation import DEFAULT_TOL
from posteriori._estimation.weighted_sample import EPSILON
from posteriori._results.posterior import Posterior


@attrs.frozen(eq=False, repr=False)
class Comparison(Estimate):
    """An Estimate that compares models, with every reason to doubt it. Arithmetic keeps them.

    Attributes
    ----------
    labels
        The models, if there is one entry for each. An entry can be had by its label.
    diagnostics
        Those of all the fits.
    notes
        What the reader must check, since the library cannot.
    """

    labels: tuple[Any, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether every fit converged."""
        return not self.diagnostics

    def __getitem__(self, index: Any) -> Comparison:
        if isinstance(index, str) and index not in self.labels:
            raise KeyError(f"There is no model {index!r}; there are {self.labels}.")
        at = self.labels.index(index) if np.ndim(index) == 0 and index in self.labels else index
        return self._entry(at)

    def __iter__(self) -> Iterator[Comparison]:
        return map(self._entry, range(len(self.value)))

    def _entry(self, at: Any) -> Comparison:
        return attrs.evolve(self, value=self.value[at], error=self.error[at], labels=())

    def _bequeath(self, result: Estimate) -> Comparison:
        known = result if isinstance(result, Comparison) else Comparison(result.value, result.error)
        labels = self.labels if np.shape(result.value) == np.shape(self.value) else ()
        if labels and known.labels and labels != known.labels:
            raise TargetError(
                f"These compare different models, or in another order: {known.labels} and {labels}."
            )
        return attrs.evolve(
            known,
            labels=labels or known.labels,
            diagnostics=as_diagnostics(known.diagnostics + self.diagnostics),
            notes=tuple(dict.fromkeys(known.notes + self.notes)),
        )

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        text = format(Estimate(self.value, self.error), spec)
        return f"{text} (IN DOUBT)" if self.diagnostics else text

    def __repr__(self) -> str:
        plain = Estimate(self.value, self.error)
        rows = [[str(label), repr(plain[i])] for i, label in enumerate(self.labels)]
        verdict = ["IN DOUBT", *(f"  {d}" for d in self.diagnostics)] if self.diagnostics else []
        return "\n".join([*verdict, text_table(rows) if rows else repr(plain), *self.notes])


@tolerant
def log_bayes_factor(a: Posterior, b: Posterior) -> Comparison:
    """The log of model `a`'s evidence over model `b`'s, for the same data.

    Raises
    ------
    TargetError
        If either has no evidence.

    Warns
    -----
    ConvergenceWarning
        If either fit is in doubt.
    """
    logs = _log_evidences({"the first model": a, "the second model": b})
    return attrs.evolve(logs, value=logs.value[0] - logs.value[1], error=np.hypot(*logs.error))


@tolerant
def bayes_factor(a: Posterior, b: Posterior) -> Comparison:
    """Model `a`'s evidence over model `b`'s. Past 1e308 only `log_bayes_factor` can hold it."""
    log = log_bayes_factor(a, b)
    with np.errstate(over="ignore", invalid="ignore"):
        value = np.exp(log.value)
        # Two errors reach the far end of the log's own interval.
        error = np.nan_to_num(value * np.expm1(2 * log.error) / 2, nan=np.inf, posinf=np.inf)
    return attrs.evolve(log, value=value, error=error)


@tolerant
def model_probabilities(
    models: Mapping[Any, Posterior] | Sequence[Posterior],
    prior: Mapping[Any, float] | ArrayLike | None = None,
) -> Comparison:
    """The posterior probability of each of several models for the same data.

    Parameters
    ----------
    models
        Posteriors, in a list or by name. The result is indexed in the same way.
    prior
        Weights in proportion to the models' prior probabilities. The default is equal ones.
    """
    if not isinstance(models, Mapping | Sequence) or not models:
        raise TargetError("Give the Posteriors to compare in one list, or in one dict by name.")
    named = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    log_prior = _log_prior(prior, [*named])
    logs = _log_evidences({f"model {label!r}": model for label, model in named.items()})
    scores = logs.value + log_prior
    value, error = special.softmax(scores), np.zeros(len(named))
    for i in np.flatnonzero(log_prior > -np.inf):
        others = np.arange(len(named)) != i
        if (scores[others] > -np.inf).any():
            # On the log odds against the rest, the errors enter linearly however large they are.
            odds = scores[i] - special.logsumexp(scores[others])
            slopes = np.insert(-special.softmax(scores[others]), i, 1)
            reach = 2 * np.linalg.norm(np.where(slopes == 0, 0, logs.error) * slopes)
            error[i] = (special.expit(reach - abs(odds)) - special.expit(-abs(odds))) / 2
    return attrs.evolve(logs, value=value, error=error + EPSILON * value, labels=tuple(named))


def _log_prior(prior: Mapping[Any, float] | ArrayLike | None, labels: list[Any]) -> Array:
    if prior is None:
        return np.zeros(len(labels))
    listed: Any = prior
    if isinstance(prior, Mapping):
        listed = [prior[label] for label in labels] if prior.keys() == set(labels) else []
    weights = np.asarray(listed, dtype=float)
    if weights.shape != (len(labels),) or weights.min() < 0 or not 0 < weights.sum() < np.inf:
        raise TargetError(
            f"prior needs a weight of 0 or more for each of the models {labels}, but got {prior!r}."
        )
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(weights))


def _log_evidences(models: Mapping[str, Posterior]) -> Comparison:
    """The models' log evidences side by side. Warns of their diagnostics."""
    evidences, diagnostics = [], []
    for label, model in models.items():
        if not isinstance(model, Posterior):
            raise TargetError(
                f"Expected a Posterior from po.infer as {label}, but got a {type(model).__name__}."
            )
        if model.log_evidence is None:
            raise TargetError(
                f"There is no evidence for {label}: a prior that is flat, or is not known to be "
                "normalised, gives none, and nor do plain draws or Markov chains. Use proper "
                'priors and method="auto".'
            )
        evidences.append(model.log_evidence)
        judged = held_to(model._solution, DEFAULT_TOL) if model.tol is None else model
        for diagnostic in judged.diagnostics:
            diagnostics.append(attrs.evolve(diagnostic, cause=f"In {label}: {diagnostic.cause}"))
    warn(diagnostics)
    return Comparison(
        [evidence.value for evidence in evidences],
        [evidence.error for evidence in evidences],
        diagnostics=tuple(diagnostics),
        notes=() if all(model.normalised for model in models.values()) else (DROPPED_CONSTANTS,),
    )
