"""Replace the default's search for modes with what you know of a model.

The density has a narrow second mode, too far away for a search to come across.
"""

import attrs
import numpy as np

import posteriori as po
from posteriori.methods import Auto

FAR = np.array([700.0, -300.0, 50.0])


def log_density(x):
    near = -0.5 * (x**2).sum(axis=-1)
    far = -0.5 * ((x - FAR) ** 2).sum(axis=-1)
    return np.logaddexp(near, far)


@attrs.frozen
class FromGuesses:
    """A ModeFinder that runs Newton's method from one guess for each mode."""

    guesses: list[dict]

    def find_modes(self, target, *, rng):
        newton = po.resolve("newton", "optimizer")
        starts = [target.space.unconstrain(guess) for guess in self.guesses]
        found = [newton.maximize(target, rng=rng, start=start) for start in starts]
        return po.Modes([po.LocalMode.at(target, mode.point) for mode in found])


def main():
    target = po.from_log_density(log_density, po.real(shape=3), vectorized=True)
    finder = FromGuesses([{"x": [1, 1, 1]}, {"x": [690, -290, 40]}])
    post = po.infer(target, method=Auto(stages=(finder, *Auto().stages[1:])), rng=1)
    print(post)
    return post


if __name__ == "__main__":
    main()
