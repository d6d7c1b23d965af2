"""Images of a mode under the symmetries that models tend to have: swapped labels and lost signs.

Such a mode may have half of the prior as its basin and still show on few chords, which meet the
border only near their ends. The chord to an image crosses it in the middle.
"""

import numpy as np

import posteriori as po

# At most this many swaps, and as many changes of sign, are tried.
MOST_IMAGES = 12
# An image is no other mode if it is within this many sds.
NEAREST = 3.0


def images(space: po.Space, mode: po.LocalMode) -> po.Array:
    """Free points: the mode with two alike coordinates swapped, or with one's sign changed."""
    point, log_sds = mode.point, np.log(mode.gaussian.sds)
    first, second = np.triu_indices(space.dim, 1)
    alike = (space.linear[first] == space.linear[second]) & (
        space.boxed[first] == space.boxed[second]
    )
    alike &= np.abs(point[first] - point[second]) > NEAREST * mode.gaussian.sds[first]
    first, second = first[alike], second[alike]
    # Coordinates that can trade places have similar widths.
    pairs = np.argsort(np.abs(log_sds[first] - log_sds[second]))[:MOST_IMAGES]
    swapped, rows = np.tile(point, (len(pairs), 1)), np.arange(len(pairs))
    swapped[rows, first[pairs]], swapped[rows, second[pairs]] = (
        point[second[pairs]],
        point[first[pairs]],
    )
    signed = (space.linear | space.boxed) & (2 * np.abs(point) > NEAREST * mode.gaussian.sds)
    signs = 1 - 2 * np.eye(space.dim)[np.flatnonzero(signed)[:MOST_IMAGES]]
    return np.concatenate([swapped, signs * point])
