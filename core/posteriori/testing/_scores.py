"""A Posterior's distance from the truth, in units of its own errors."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._results.posterior import Posterior
from posteriori.testing._cases import Case
from posteriori.testing._trials import Run, Trial, fail

QUANTILES = np.array([0.05, 0.5, 0.95])
# The far tail of a skewed target is beyond the reach of many a reasonable proposal.
FAR_TAIL, NEAR_TAIL, SLIGHT_SKEW = 0.001, 0.02, 0.15
# The exact answers are themselves computed in floating point.
TRUTH_ROUNDING = 1e-9

# Wald's sequential test, on repeats with fresh seeds. With an honest error z has mean 0, and we
# allow it a mean of 0.5 with an sd of 1.15. Then exp(STAKE * (z - HANDICAP)) has a mean below 1,
# and by Ville's inequality the running product reaches exp(PROOF) at most once in 160,000 times.
STAKE, HANDICAP, PROOF, GIVE_UP, CLIP = 1.3, 1.37, 12.0, -1.2, 4.0
MOST_REPEATS = 30
# A deterministic rule repeats its miss, so chance must be allowed for in the miss itself.
RULE_ALLOWANCE = 3.0


@attrs.frozen(eq=False)
class Score:
    """One estimate beside its exact value. `unit` is the scale on which `tol` applies to it."""

    kind: str
    label: str
    value: float
    error: float
    truth: float
    unit: float

    @property
    def z(self) -> float:
        """The miss in errors, which is infinite if either is not a number."""
        floor = TRUTH_ROUNDING * self.unit + 1e-15 * abs(self.truth)
        z = (self.value - self.truth) / (self.error + floor) if self.error >= 0 else np.nan
        return z if z == z else np.inf

    @property
    def expected(self) -> str:
        return f"{self.label} = {self.truth:.12g}"

    @property
    def actual(self) -> str:
        return f"{self.value:.12g} ± {self.error:.2g}, which is {self.z:+.3g} errors away"


def _scored(
    kind: str, labels: Iterable[str], found: Estimate, truth: Any, unit: Any
) -> list[Score]:
    columns = np.broadcast_arrays(found.value, found.error, truth, unit)
    rows = zip(labels, *(column.ravel().tolist() for column in columns), strict=True)
    return [Score(kind, *row) for row in rows]


def evidence_score(case: Case, evidence: Estimate | None) -> list[Score]:
    """The score of the log evidence, if there is one."""
    if evidence is None:
        return []
    return _scored("evidence", ["log evidence"], evidence, case.log_evidence, 1.0)


def score(case: Case, posterior: Posterior) -> dict[str, Score]:
    """Every kind of estimate that a Posterior gives, by label."""
    layout, scores = case.space.layout, evidence_score(case, posterior.log_evidence)
    tail = FAR_TAIL if case.skew < SLIGHT_SKEW else NEAR_TAIL
    levels = np.array([[tail], [0.2], [0.7], [1 - tail]])
    quantiles, cuts = case.inverse_cdf(QUANTILES[:, None]), case.inverse_cdf(levels)
    for name, at in layout.columns.items():
        labels, sd = layout.labels[at], case.sds[at]
        means, sds = ([f"{kind} of {label}" for label in labels] for kind in ("mean", "sd"))
        scores += _scored("mean", means, posterior.mean(name), case.means[at], sd)
        scores += _scored("sd", sds, posterior.sd(name), sd, sd)
        found = posterior.quantile(name, QUANTILES)
        found = Estimate(*(np.reshape(x, (len(QUANTILES), -1)) for x in (found.value, found.error)))
        named = [f"{level:.0%} quantile of {label}" for level in QUANTILES for label in labels]
        scores += _scored("quantile", named, found, quantiles[:, at], sd)

    def below(**values: Array) -> Array:
        return np.asarray(case.rows(values)[:, None] <= cuts)

    named = [
        f"probability that {label} <= {cut:.9g}"
        for row in cuts
        for label, cut in zip(layout.labels, row, strict=True)
    ]
    found = posterior.probability(below, vectorized=True)
    scores += _scored("probability", named, found, levels, 1.0)
    if layout.size > 1:
        pairs = np.triu_indices(layout.size, 1)
        names = np.array(layout.labels)
        named = [
            f"covariance of {a} and {b}" for a, b in zip(*(names[i] for i in pairs), strict=True)
        ]
        units = np.outer(case.sds, case.sds)[pairs]
        scores += _scored(
            "covariance", named, posterior.cov()[pairs], case.covariance[pairs], units
        )
    return {item.label: item for item in scores}


def confirm(
    trial: Trial,
    run: Run,
    suspect: Score,
    rescore: Callable[[Run], dict[str, Score]],
    *,
    rule: bool = False,
) -> None:
    """Fail if an estimate that was far off is off to the same side again and again."""
    side, wealth, misses = np.sign(suspect.z), 0.0, []
    for repeat in range(MOST_REPEATS):
        again = trial.again(run, trial.fresh_seed(2, run.seed, repeat))
        if (found := rescore(again).get(suspect.label)) is None:
            wealth -= 0.5
        else:
            misses.append(found.z)
            miss = side * found.z - rule * RULE_ALLOWANCE
            wealth += STAKE * (float(np.clip(miss, -CLIP, CLIP)) - HANDICAP)
        if wealth < GIVE_UP:
            return
        if wealth > PROOF:
            what = (
                f"The {suspect.label} is too {'high' if side > 0 else 'low'}, and not by chance: "
                f"with {len(misses)} other seeds it was {np.median(misses):+.3g} errors away, as a "
                "median."
            )
            fail(what, run, expected=suspect.expected, actual=suspect.actual)
