"""Refitting a mixture of many components, with new ones where the weights are largest.

References
----------
Cappé et al. (2008), Statistics and Computing 18(4), 447-459; Raftery and Bao (2010), Biometrics
66(4), 1162-1173.
"""

import itertools

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import effective_size, remaining, resample, weighted_moments
from posteriori_plugins.distributions.em import fit_gaussian_mixture
from posteriori_plugins.distributions.student_mixture import StudentMixture

# A pilot has this many points, and may take no more than this share of the budget.
PILOT_POINTS, PILOT_SHARE = 8192, 0.1
# A mixture is left alone once its points are this efficient, or has too many numbers to refit.
GOOD_EFFICIENCY, MOST_NUMBERS = 0.4, 1600
# Each round adds so many components, with this share of the weight between them.
ADDED, ADDED_SHARE = 16, 0.2
# A fit is to the latest pilots, in so many steps of EM.
KEPT_PILOTS, EM_STEPS = 3, 2
# A component keeps this share of its first weight, so that no unlucky pilot loses a mode.
INERTIA = 0.1
# The cover's weight, beside 1 for the rest, and its width in their sds.
COVER_SHARE, COVER_WIDTH = 0.3, 1.3
# The same weight for all the arms together.
ARMS_SHARE = 0.5


@np.errstate(all="ignore")
def refined(
    target: po.Target, mixture: StudentMixture, rounds: int, rng: np.random.Generator
) -> StudentMixture:
    """The mixture after at most so many rounds, or as it is if it is already good."""
    pilots: list[tuple[po.Array, po.Array]] = []
    floors = INERTIA * mixture.weights
    for _ in range(rounds):
        is_small = len(mixture.weights) * target.space.dim < MOST_NUMBERS
        if not is_small or PILOT_SHARE * remaining(target) < PILOT_POINTS:
            break
        proposal = _with_cover(mixture)
        points = proposal.sample(PILOT_POINTS, rng)
        weights = special.softmax(target.log_density(points) - proposal.log_density(points))
        if not effective_size(weights) < GOOD_EFFICIENCY * PILOT_POINTS:
            break
        pilots = [*pilots, (points, weights)][-KEPT_PILOTS:]
        heaviest = np.unique(resample(weights**3 / sum(weights**3), ADDED, rng))
        if len(pilots) == 1 and len(floors) * (target.space.dim + 1) ** 2 < MOST_NUMBERS:
            mixture = _with_arms(mixture)
            floors = INERTIA * mixture.weights
        mixture = _with_more(mixture, points[heaviest])
        floors = np.pad(floors, (0, len(heaviest)))
        points, weights = map(np.concatenate, zip(*pilots, strict=True))
        gaussians, shares = fit_gaussian_mixture(
            points, weights / len(pilots), [*mixture.gaussians], mixture.weights, EM_STEPS
        )
        mixture = StudentMixture(gaussians, np.maximum(shares, floors))
    return _with_cover(mixture)


def _cover(mixture: StudentMixture) -> po.Gaussian:
    """A normal that is wider than the whole mixture."""
    means = np.array([gaussian.mean for gaussian in mixture.gaussians])
    centre, between = weighted_moments(means, mixture.weights)
    pairs = zip(mixture.weights, mixture.gaussians, strict=True)
    within = sum(weight * gaussian.covariance for weight, gaussian in pairs)
    sds = np.sqrt(np.diag(between + within))
    return po.Gaussian(centre, COVER_WIDTH * np.diag(sds))


def _with_cover(mixture: StudentMixture) -> StudentMixture:
    """With a component for the mass between and past the others, which bounds its weights."""
    if len(mixture.weights) == 1:
        return mixture
    weights = np.append(mixture.weights, COVER_SHARE)
    return StudentMixture([*mixture.gaussians, _cover(mixture)], weights)


def _with_arms(mixture: StudentMixture) -> StudentMixture:
    """With copies that each let one coordinate go, as when it has no data of its own."""
    cover, arms = _cover(mixture), []
    dim = len(cover.mean)
    for gaussian, freed in itertools.product(mixture.gaussians, np.eye(dim, dtype=bool)):
        mean = np.where(freed, cover.mean, gaussian.mean)
        arms.append(po.Gaussian(mean, np.diag(np.where(freed, cover.sds, gaussian.sds))))
    weights = np.append(mixture.weights, np.full(len(arms), ARMS_SHARE / len(arms)))
    return StudentMixture([*mixture.gaussians, *arms], weights)


def _with_more(mixture: StudentMixture, centres: po.Array) -> StudentMixture:
    """With components at these points, shaped like those that were responsible for them."""
    homes = mixture.terms(centres).argmax(0)
    added = [
        po.Gaussian(centre, mixture.gaussians[home].root)
        for centre, home in zip(centres, homes, strict=True)
    ]
    weights = np.append(mixture.weights, np.full(len(added), ADDED_SHARE / len(added)))
    return StudentMixture([*mixture.gaussians, *added], weights)
