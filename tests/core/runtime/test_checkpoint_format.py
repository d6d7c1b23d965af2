"""Every release must open the version 1 checkpoints in tests/data. Never write them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import posteriori as po

DATA = Path(__file__).parents[2] / "data"
POINTS = np.column_stack([np.arange(-10, 10) / 8, np.arange(20) % 5 / 4])
SEED = 2027


class FixedPoints:
    """Asks for the recorded points, whatever today's methods would ask for."""

    def integrate(self, target, *, rng, stop):
        self.draw, self.found = rng.random(), target.log_density(POINTS)
        return po.Posterior.from_samples(target, POINTS, self.found)


def run(path, vectorized, shift=0.0, rng=None):
    calls = []

    def log_likelihood(a, b, c):
        calls.append(np.size(a))
        return -c * (a - shift) ** 2 - b**2

    priors = {"a": stats.norm(0, 2), "b": stats.norm(1, 3), "c": 0.5}
    target, method = (
        po.from_likelihood(log_likelihood, priors, vectorized=vectorized),
        FixedPoints(),
    )
    po.infer(target, method=method, rng=rng, checkpoint=path, batch_size=10)
    np.testing.assert_allclose(method.found, target.log_density(POINTS), rtol=1e-14)
    return method.draw, sum(calls) - len(POINTS)


@pytest.mark.filterwarnings("ignore::posteriori.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["scalar", "vectorized"])
def test_a_version_1_checkpoint_is_replayed(tmp_path, kind):
    path = shutil.copy(DATA / f"checkpoint_v1_{kind}.sqlite", tmp_path)
    draw, evaluations = run(path, kind == "vectorized")
    assert draw == np.random.default_rng(SEED).random()
    assert evaluations < len(POINTS) / 2
    with pytest.raises(po.CheckpointError, match="other data"):
        run(path, kind == "vectorized", shift=0.1)
