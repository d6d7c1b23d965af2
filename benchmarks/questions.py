"""What it costs to question a Posterior: beside its run, as it grows, and feature by feature."""

import io
import tempfile
from pathlib import Path

import attrs
import numpy as np
from matplotlib import pyplot
from scipy import stats
from timing import best_of, print_table

import posteriori as po


def regression(dim):
    rng = np.random.default_rng(dim)
    design = rng.normal(size=(20 * dim, dim))
    y = design @ rng.normal(size=dim) + rng.normal(size=len(design))

    def log_likelihood(beta):
        return -0.5 * np.square(y - beta @ design.T).sum(1)

    priors = {"beta": po.iid(stats.norm(0, 3), dim)}
    return po.from_likelihood(log_likelihood, priors, vectorized=True)


def weighted_points(n):
    target = po.from_log_density(lambda beta: 0.0, {"beta": po.real(2)})
    points = np.random.default_rng(0).normal(size=(n, 2))
    return po.Posterior.from_samples(target, points, -0.1 * np.square(points).sum(1))


def uncached(post):
    """A copy that has answered no question, and has kept none of the work of its verdict."""
    found = post._solution
    samples = attrs.evolve(found.samples, weighted=attrs.evolve(found.weighted))
    return po.Posterior(
        attrs.evolve(
            found,
            samples=samples,
            interpolation=found.interpolation and found.interpolation.enlarged(1),
        )
    )


def milliseconds(ask, post, repeats=3):
    return 1e3 * best_of(lambda: ask(uncached(post)), repeats)


def simulate(beta, rng):
    return rng.normal(beta[:, 0])


def questions(n):
    return {
        "summary": lambda post: post.summary(),
        "print": repr,
        "quantile": lambda post: post.quantile("beta[0]", 0.95),
        "draws": lambda post: post.draws(n, rng=0),
        "predict": lambda post: post.predict(simulate, n, rng=0, vectorized=True),
    }


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def features(path):
    return {
        "derive, point by point": lambda post: post.derive(total=lambda beta: beta.sum()),
        "derive, vectorized": lambda post: post.derive(
            total=lambda beta: beta.sum(1), vectorized=True
        ),
        "interval, every entry": lambda post: post.interval("beta"),
        "hdi, every entry": lambda post: post.hdi("beta"),
        "bayes_factor": lambda post: po.bayes_factor(post, post),
        "model_probabilities, 5 models": lambda post: po.model_probabilities([post] * 5),
        "with_priors": lambda post: post.with_priors({"beta": stats.norm(0, 2)}),
        "HTML table": lambda post: post._repr_html_(),
        "to_pandas": lambda post: post.to_pandas(rng=0),
        "to_arviz": lambda post: post.to_arviz(rng=0),
        "save": lambda post: post.save(path),
        "load": lambda post: po.load(path),
        "plot, rendered": lambda post: rendered(post.plot()),
        "plot_diagnostics, rendered": lambda post: rendered(post.plot_diagnostics()),
    }


def main():
    pyplot.switch_backend("agg")
    targets = {dim: regression(dim) for dim in (2, 10, 50)}
    posts = {dim: po.infer(target, rng=1) for dim, target in targets.items()}
    print("Milliseconds for the first question after a run, with 4,000 draws.\n")
    print_table(
        ["parameters", "infer", *questions(4000)],
        (
            [
                dim,
                1e3 * best_of(lambda target=target: po.infer(target, rng=1), 3),
                *(milliseconds(ask, posts[dim]) for ask in questions(4000).values()),
            ]
            for dim, target in targets.items()
        ),
    )
    print("Milliseconds for two parameters, with as many draws as points.\n")
    clouds = {n: weighted_points(n) for n in (10_000, 100_000, 1_000_000)}
    print_table(
        ["points", *questions(0)],
        (
            [n, *(milliseconds(ask, post, 1) for ask in questions(n).values())]
            for n, post in clouds.items()
        ),
    )
    print("Milliseconds for each feature.\n")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (features(Path(folder) / name) for name in ("small.npz", "large.npz"))
        print_table(
            ["feature", "2 parameters", "50 parameters"],
            (
                [name, milliseconds(ask, posts[2], 1), milliseconds(large[name], posts[50], 1)]
                for name, ask in small.items()
            ),
        )


if __name__ == "__main__":
    main()
