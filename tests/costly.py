"""Models and a small integrator for the tests of workers, checkpoints and interrupts."""

import os
import signal
import time

import attrs
import numpy as np

import posteriori as po

DESIGN = np.random.default_rng(0).normal(size=(2, 37))
OUTCOME = DESIGN.T @ [0.1, -0.1] + np.random.default_rng(1).normal(size=37)


@attrs.frozen
class Rounds:
    """Importance sampling from a fixed normal, in rounds, until `tol` is met."""

    size: int = 200
    scale: float = 0.5

    def integrate(self, target, *, rng, stop):
        dim = target.space.dim
        proposal = po.Gaussian(np.zeros(dim), self.scale * np.eye(dim))
        points, logs = [], []
        stop.announce("rounds")
        while True:
            points.append(proposal.sample(self.size, rng.spawn(1)[0]))
            logs.append(target.log_density(points[-1]) - proposal.log_density(points[-1]))
            posterior = po.Posterior.from_samples(target, np.vstack(points), np.hstack(logs))
            if stop.met_by(posterior) or stop.remaining < self.size:
                return posterior


@attrs.define
class Regression:
    """A log density that counts its points, and does `trouble()` on reaching the point `at`.

    Like a matrix product's, its last bits depend on how many points it is given.
    """

    at: int = -1
    trouble: object = None
    shift: float = 0.0
    pause: float = 0.0
    count: int = 0
    sizes: list = attrs.field(factory=list)

    def __call__(self, x):
        size = len(np.atleast_2d(x))
        self.sizes.append(size)
        self.count += size
        if self.count - size < self.at <= self.count:
            self.trouble()
        if self.pause:
            time.sleep(self.pause * size)
        return -0.5 * ((OUTCOME + self.shift - x @ DESIGN) ** 2).sum(-1) + 1e-14 * size


def target_of(function, vectorized=False):
    return po.from_log_density(function, po.real(shape=2), vectorized=vectorized)


def fit(function=None, vectorized=False, **options):
    options = {"method": Rounds(), "tol": 0.06, "rng": 1} | options
    return po.infer(target_of(function or Regression(), vectorized), **options)


def bits(posterior):
    parts = posterior.points, posterior.weights, posterior.log_evidence.value, posterior.evaluations
    return [np.asarray(part).tobytes() for part in parts]


def press_ctrl_c():
    raise KeyboardInterrupt


def kill_this_process():
    os.kill(os.getpid(), signal.SIGKILL)


@attrs.define
class Travelled:
    """Data that writes a line to a file whenever it is unpickled."""

    log: str

    def __reduce__(self):
        return _arrive, (self.log,)


def _arrive(log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    return Travelled(log)


def dying_once(flag):
    """A density that kills the first worker process to come some way into the run."""
    parent, density = os.getpid(), Regression()

    def function(x):
        if os.getpid() != parent and density.count > 50 and not flag.exists():
            flag.touch()
            kill_this_process()
        return density(x)

    return function
