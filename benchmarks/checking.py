"""What it costs to check, compare and refit a model, with `loo` beside ArviZ's."""

import io
import tracemalloc
import warnings

import arviz
import numpy as np
from matplotlib import pyplot
from scipy import stats
from timing import print_table, timed

import posteriori as po

SIZES = [(2, 100), (50, 100), (2, 100_000), (50, 100_000)]
# ArviZ holds every term of every draw, so at 100,000 observations it gets no more draws than these.
ARVIZ_DRAWS = {100: 4000, 100_000: 1000}


class Regression:
    def __init__(self, dim, count):
        rng = np.random.default_rng(dim)
        self.design = rng.normal(size=(count + count // 20, dim))
        self.y = self.design @ rng.normal(size=dim) + rng.normal(size=len(self.design))
        self.dim, self.count = dim, count

    def target(self, count=None):
        design, y = self.design[: count or self.count], self.y[: count or self.count]
        priors = {"beta": po.iid(stats.norm(0, 3), self.dim)}
        return po.from_likelihood(
            lambda beta: -0.5 * np.square(y - beta @ design.T),
            priors,
            vectorized=True,
            pointwise=True,
        )

    def simulate(self, beta, rng):
        return rng.normal(self.design[: self.count] @ beta)

    def curve(self, x, beta):
        return beta[0] * x


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def calls(model, post):
    y, x = model.y[: model.count], model.design[: model.count, 0]
    return {
        "`infer`": lambda: po.infer(model.target(), rng=1),
        "`infer` with 5% more data, from `start=`": lambda: po.infer(
            model.target(len(model.y)), start=post, rng=1
        ),
        "`loo`": post.loo,
        "`compare`, three models after their `loo`": lambda: po.compare(dict.fromkeys("abc", post)),
        "`sensitivity`": post.sensitivity,
        "`best_fit`": lambda: post.best_fit,
        "`prior`": lambda: po.prior(model.target(), rng=1),
        "`probability` of a random event": lambda: post.probability(
            lambda beta, rng: rng.normal(beta[:, 0]) > 0, vectorized=True, rng=1
        ),
        "`to_latex`": lambda: post.summary().to_latex(),
        "`plot_curve`, rendered": lambda: rendered(post.plot_curve(model.curve, x, y)),
        "`plot_predictive`, rendered": lambda: rendered(post.plot_predictive(model.simulate, y)),
    }


def beside_arviz(model):
    post = po.infer(model.target(), rng=2)
    tracemalloc.start()
    found = post.loo(max_refits=99)  # Not the call that is timed, whose answer would be kept.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ours = timed(post.loo)[0]
    draws = ARVIZ_DRAWS[model.count]
    terms, data = timed(lambda: post.to_arviz(draws, rng=1, log_likelihood=True))
    with warnings.catch_warnings(action="ignore"):
        theirs, result = timed(lambda: arviz.loo(data, pointwise=True))
    warned = int((result.pareto_k > result.good_k).sum())
    return [
        model.dim,
        model.count,
        ours,
        len(found.refitted),
        peak / 1e6,
        terms + theirs,
        draws,
        warned,
    ]


def main():
    pyplot.switch_backend("agg")
    models = [Regression(*size) for size in SIZES]
    for call in calls(models[0], po.infer(models[0].target(), rng=0)).values():
        call()  # Imports are left out.
    columns = [
        {
            name: timed(call)[0]
            for name, call in calls(model, po.infer(model.target(), rng=1)).items()
        }
        for model in models
    ]
    print("Seconds, by parameters and observations.\n")
    print_table(
        ["call", *(f"{dim}, {count:,}" for dim, count in SIZES)],
        ([name, *(column[name] for column in columns)] for name in columns[0]),
    )
    beside_arviz(models[0])
    print_table(
        [
            "parameters",
            "observations",
            "loo, s",
            "refits",
            "peak MB",
            "ArviZ, s",
            "draws",
            "warnings",
        ],
        map(beside_arviz, models),
    )


if __name__ == "__main__":
    main()
