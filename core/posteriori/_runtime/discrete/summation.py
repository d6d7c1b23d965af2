"""Running an integrator on a target whose integers are summed out."""

from collections.abc import Callable

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic, infinite_moment
from posteriori._base.errors import BudgetExhausted
from posteriori._base.types import Array
from posteriori._estimation.solution import Solution
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._model.protocols import Target
from posteriori._results.stop import Stop
from posteriori._runtime.discrete.enumeration import cut_and_enumerated, enumerated
from posteriori._runtime.discrete.expansion import expanded
from posteriori._runtime.discrete.plan import Plan, is_all_discrete, plan_for
from posteriori._runtime.discrete.summed import SummedTarget
from posteriori._space.supports import LARGEST_INTEGER

type Integrate = Callable[[Target, Stop], Solution]

# The default budget allows this many points, each with all its states, up to so many calls.
DEFAULT_POINTS, MOST_DEFAULT_CALLS = 600_000, 10**9
# A method gets this share of the budget. As much again finds the states of the points that it
# keeps, and the rest those of a rule's interpolation.
METHOD_SHARE = 0.35
FEWEST_POINTS = 200
# If an integer's mean misses `tol`, the run is repeated at most so often, with this margin.
MOST_REPEATS, MARGIN = 2, 1.5
# Integers end at LARGEST_INTEGER. A sum diverges if this share of it is in the last 3 decades.
FAR, DIVERGENT_SHARE = LARGEST_INTEGER / 1000, 0.01


def summed_out(
    target: MonitoredTarget,
    integrate: Integrate,
    rng: np.random.Generator,
    stop: Stop,
    *,
    has_default_budget: bool,
) -> Solution:
    """The joint posterior, where `integrate` gives that of a continuous target."""
    plan = plan_for(target, rng)
    if is_all_discrete(target.space) and not plan.smoothed:
        stop.announce("sum")
        return enumerated(target)
    if has_default_budget:
        target.budget = int(
            np.clip(DEFAULT_POINTS * plan.states, target.budget, MOST_DEFAULT_CALLS)
        )
    tol, learnt = stop.tol, None
    for _ in range(1 + MOST_REPEATS):
        summed = _summed(target, plan)
        summed.earlier = learnt
        goal = attrs.evolve(stop, tol=tol, budget=summed.budget, spent=summed.spent)
        marginal = integrate(summed, goal)
        solution, learnt = (
            _joint(marginal.annotated(marginal.check(tol)), summed, rng),
            marginal.learnt,
        )
        is_met = not solution.diagnostics and marginal.shortfall(tol)[0] <= 1
        shortfall = solution.shortfall(stop.tol)[0]
        is_affordable = target.remaining > (MARGIN * shortfall) ** 2 * target.evaluations
        if not (is_met and shortfall > 1 and is_affordable):
            break
        tol /= MARGIN * shortfall
    stop.announce("sum")
    if is_all_discrete(target.space) and not solution.diagnostics:
        return cut_and_enumerated(target, solution) or solution
    return solution


def _summed(target: MonitoredTarget, plan: Plan) -> SummedTarget:
    if (points := int(METHOD_SHARE * target.remaining / plan.states)) < FEWEST_POINTS:
        raise BudgetExhausted(
            f"Each point takes {plan.states:,.0f} evaluations, one for each state of the integers, "
            f"so max_evaluations={target.budget:,} is too few."
        )
    return SummedTarget(target, *plan, points)


def _joint(marginal: Solution, summed: SummedTarget, rng: np.random.Generator) -> Solution:
    spare = summed.target.remaining // summed.states - len(marginal.points)
    solution = expanded(marginal, summed, int(0.9 * spare), rng)
    solution = attrs.evolve(solution, modes=_joint_modes(marginal, summed), search=marginal.search)
    return attrs.evolve(solution, diagnostics=[*_divergence(solution), *solution.diagnostics])


@np.errstate(all="ignore")
def _joint_modes(marginal: Solution, summed: SummedTarget) -> dict[str, Array] | None:
    """The modes, each with its likeliest state."""
    modes, target = marginal.modes, summed.target
    if modes is None or target.remaining < len(modes["rows"]) * summed.states:
        return None
    best, heights = [], []
    for point in summed.space.unconstrain(modes["rows"]):
        joint = summed.joint(point[None])[0][0]
        values = target.log_density(joint)
        best.append(joint[values.argmax()])
        heights.append(values.max() - target.space.log_jacobian(best[-1]))
    rows = target.space.natural(np.array(best))
    return {"rows": rows, "log_densities": np.array(heights), "shares": modes["shares"]}


def _divergence(solution: Solution) -> list[Diagnostic]:
    """Name the mass or the moment of an integer that is still adding up where integers end."""
    layout, found = solution.names.layout, []
    for row in solution.names.integer_rows:
        label, sizes = layout.labels[row], np.abs(solution.weighted.table[row])
        for order in range(3) if sizes.max() > FAR else ():
            terms = solution.weights * sizes**order
            if terms[sizes > FAR].sum() > DIVERGENT_SHARE * terms.sum():
                found.append(infinite_moment(label, order) if order else _improper(label))
                break
    return found


def _improper(label: str) -> Diagnostic:
    return Diagnostic(
        f"The density does not fall off fast enough along {label}, so the posterior is improper as "
        "far out as it was probed.",
        f"Give {label} a proper prior or an upper bound.",
        fault="model",
        code="improper",
    )
