"""CPU time and evaluations to bring every posterior mean within 0.01 sd, beside the best peer.

    python benchmarks/race.py [--peers PEER ...] [PROBLEM | TIER ...]

posteriori runs `infer` at its defaults, with no start and no gradient, and its cost is the median
over seeds. The peers are helped by a tighter run (see peers.py). A gap is the largest difference
between two sets of means, in posterior sds, and they agree if it is within five standard errors.
A peer is listed but left out of the ratios if it disagrees with the tighter run, or made too few
effective draws for its cost to be scaled up.
"""

import argparse
import math
import statistics
from dataclasses import dataclass

import numpy as np
import peers
import problems
from timing import print_table, timed

import posteriori as po

TOL, REFERENCE_TOL, SEEDS = 0.01, 0.003, 3
LEAST_ESS = 400
DEFAULT_PEERS = ("emcee", "nuts")
RATIOS = ("Times faster", "Without compiling", "Times fewer evaluations")


def flat(ask, problem):
    return np.concatenate([np.ravel(ask(name).value) for name in problem.supports])


@dataclass(frozen=True)
class Reference:
    """The tighter run: natural means and sds, and free draws."""

    means: np.ndarray
    sds: np.ndarray
    draws: np.ndarray

    def gap(self, means, others):
        return float(np.max(np.abs(means - others) / self.sds))

    def agrees_with(self, cost):
        return self.gap(cost.means, self.means) <= 5 * math.hypot(cost.ess**-0.5, REFERENCE_TOL)


def reference_run(problem):
    target = problem.target()
    post = po.infer(target, tol=REFERENCE_TOL, rng=SEEDS, progress=False)
    draws = target.space.unconstrain(post.draws(20_000, rng=0))
    draws = np.random.default_rng(0).permutation(draws)
    return Reference(flat(post.mean, problem), flat(post.sd, problem), draws)


def our_run(problem, seed):
    """The Cost of building the target, inferring and reading the means, and the verdict."""

    def solve():
        post = po.infer(problem.target(), tol=TOL, rng=seed, progress=False)
        return post, flat(post.mean, problem)

    seconds, (post, means) = timed(solve)
    return peers.Cost(seconds, post.evaluations, means, TOL**-2), post.converged


@dataclass(frozen=True)
class Heat:
    """One problem's results. `right` counts our converged runs that agree with the reference."""

    problem: problems.Problem
    reference: Reference
    ours: peers.Cost
    right: int
    rivals: dict[str, peers.Cost | None]

    @property
    def finishers(self):
        return {
            name: cost
            for name, cost in self.rivals.items()
            if cost and cost.ess >= LEAST_ESS and self.reference.agrees_with(cost)
        }

    @property
    def ratios(self):
        """The best peer's cost over ours, for each of RATIOS. A fast wrong answer earns none."""
        if self.right < SEEDS or not (costs := self.finishers.values()):
            return None
        return (
            min(cost.seconds for cost in costs) / self.ours.seconds,
            min(cost.seconds - cost.compiling for cost in costs) / self.ours.seconds,
            min(cost.evaluations for cost in costs) / self.ours.evaluations,
        )


def run_heat(problem, names):
    reference = reference_run(problem)
    runs = [our_run(problem, seed) for seed in range(SEEDS)]
    right = sum(converged and reference.agrees_with(cost) for cost, converged in runs)
    median = sorted((cost for cost, _ in runs), key=lambda cost: cost.seconds)[SEEDS // 2]
    rivals = {name: peers.PEERS[name](problem, reference.draws) for name in names}
    return Heat(problem, reference, median, right, rivals)


def problem_row(heat):
    ours, finishers = heat.ours, heat.finishers
    fastest, gap = "none", "-"
    if finishers:
        fastest = min(finishers, key=lambda name: finishers[name].seconds)
        surest = max(finishers, key=lambda name: finishers[name].ess)
        gap = f"{heat.reference.gap(ours.means, finishers[surest].means):.3f} ({surest})"
    about = heat.problem.name, heat.problem.dim, f"{heat.right} of {SEEDS}"
    return *about, ours.seconds, ours.evaluations, fastest, *(heat.ratios or "---"), gap


def peer_rows(heat):
    for name, cost in heat.rivals.items():
        if cost is None:
            yield heat.problem.name, name, *"-----", "did not finish"
            continue
        spent = cost.seconds, cost.seconds - cost.compiling, round(cost.evaluations)
        gap = heat.reference.gap(cost.means, heat.ours.means)
        verdict = "yes" if heat.reference.agrees_with(cost) else "no"
        if cost.ess < LEAST_ESS:
            verdict = "too few draws to tell"
        yield heat.problem.name, name, *spent, round(cost.ess), gap, verdict


def tier_rows(heats):
    for tier in dict.fromkeys(heat.problem.tier for heat in heats):
        ratios = [heat.ratios for heat in heats if heat.problem.tier == tier]
        counted = [each for each in ratios if each]
        columns = [
            f"{statistics.geometric_mean(column):.1f} ({min(column):.1f})"
            for column in zip(*counted, strict=True)
        ]
        yield tier, f"{len(counted)} of {len(ratios)}", *(columns or "---")


def main(names=(), rivals=DEFAULT_PEERS):
    chosen, heats = problems.choose(*names), []
    # Imports and JAX's own start are charged to nobody.
    run_heat(problems.build(problems.survival), set(rivals) & set(DEFAULT_PEERS))

    def rows():
        for problem in chosen:
            heats.append(run_heat(problem, rivals))
            yield problem_row(heats[-1])

    ours = ["Problem", "Parameters", "Right", "Seconds", "Evaluations"]
    print_table([*ours, "Fastest peer", *RATIOS, "Gap to a peer's means, sd"], rows())
    print_table(["Geometric mean (least)", "Problems counted", *RATIOS], tier_rows(heats))
    costs = ["Seconds", "Without compiling", "Evaluations", "Effective draws made"]
    print_table(
        ["Problem", "Peer", *costs, "Gap to our means, sd", "Agrees"],
        (row for heat in heats for row in peer_rows(heat)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="problems or tiers; by default, all")
    parser.add_argument(
        "--peers", dest="rivals", nargs="+", choices=peers.PEERS, default=DEFAULT_PEERS
    )
    main(**vars(parser.parse_args()))
