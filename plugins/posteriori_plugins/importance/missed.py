"""The modes and tails that a proposal would seldom or never reach."""

import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.approximation.starting import covering_distribution
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap

# A mode matters if its share of the mass is above this share of `tol`. So many are looked at.
HARMLESS_SHARE, MOST_CHECKED = 0.01, 64
# Each is judged on this many draws of its normal. It is missed if half of them would get this many
# times the mean weight.
DRAWS, OUTSIZED = 16, 100.0
# Heavy-tailed draws by which the mass that a proposal leaves out is measured.
TAIL_DRAWS = 512

type SharedMode = tuple[po.LocalMode, float]


@np.errstate(all="ignore")
def missed_modes(
    proposal: po.Distribution, modes: po.Modes, tol: float, rng: np.random.Generator
) -> list[SharedMode]:
    """With their shares of the mass. A lone mode is left to the checks on the weights."""
    shared = zip(modes[:MOST_CHECKED], modes.shares.tolist(), strict=False)
    missed = []
    for mode, share in shared:
        if len(modes) > 1 and mode.is_quadratic and share > HARMLESS_SHARE * tol:
            points = mode.gaussian.sample(DRAWS, rng)
            log_ratios = mode.gaussian.log_density(points) - proposal.log_density(points)
            if np.log(share) + np.median(log_ratios) > np.log(OUTSIZED):
                missed.append((mode, share))
    return missed


def joined_by(gaussian: po.Gaussian, missed: list[SharedMode]) -> DefensiveMixture:
    """A normal and Laplace's at each mode that it misses, with heavy-tailed copies of them all."""
    shares = np.array([share for _, share in missed])
    gaussians = [gaussian, *(mode.gaussian for mode, _ in missed)]
    # The normal keeps some points even if it covers none of the modes.
    own = max(1 - shares.sum(), 1 / len(gaussians))
    return DefensiveMixture(tuple(map(TriangularMap, gaussians)), np.append(own, shares))


def missed_mode(space: po.Space, mode: po.LocalMode, share: float) -> po.Diagnostic:
    return po.Diagnostic(
        f"The proposal misses a mode at {space.describe(mode.point)}, which holds about "
        f"{share:.2%} of the mass.",
        'Use a proposal that covers every mode, such as "transport", or method="auto".',
        code="uncovered",
    )


@np.errstate(all="ignore")
def missed_tails(
    target: po.Target,
    proposal: po.Distribution,
    modes: po.Modes,
    posterior: po.Posterior,
    rng: np.random.Generator,
    stop: po.Stop,
) -> list[po.Diagnostic]:
    """A doubt if more than `tol` of the mass lies where one draw would outweigh `tol` of them all.

    The run's own weights cannot show that until such a draw comes, but heavy-tailed draws can.
    """
    if stop.remaining < TAIL_DRAWS or posterior.log_evidence is None:
        return []
    cover = covering_distribution(target, modes)
    points = cover.sample(TAIL_DRAWS, rng)
    values = target.log_density(points)
    masses = special.softmax(np.nan_to_num(values - cover.log_density(points), nan=-np.inf))
    log_weights = values - proposal.log_density(points) - posterior.log_evidence.value
    beyond = masses * (log_weights > np.log(len(posterior.points) * stop.tol))
    # One point alone may be an accident of the heavy-tailed draws.
    if not beyond.sum() - beyond.max() > stop.tol / 2:
        return []
    return [
        po.Diagnostic(
            f"About {beyond.sum():.1%} of the mass lies where the proposal seldom goes, such as at "
            f"{target.space.describe(points[beyond.argmax()])}.",
            'Use a proposal with heavier tails, or method="auto".',
            code="heavy_weights",
        )
    ]
