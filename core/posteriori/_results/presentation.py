"""A Posterior's tables and figures."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._analysis.labels import Labels, Truths
from posteriori._analysis.summary import LEVELS, Summary, summarize
from posteriori._base.errors import TargetError
from posteriori._base.float_errors import tolerant_methods
from posteriori._base.types import Function, Seed
from posteriori._base.validation import as_mass, count
from posteriori._estimation.quantities import Selection
from posteriori._estimation.solution import Solution
from posteriori._results.approximation import Approximation, as_draws
lazy from posteriori._analysis.plots.corner import plot
lazy from posteriori._analysis.plots.curve import Data, plot_curve
lazy from posteriori._analysis.plots.diagnostics import plot_diagnostics
lazy from posteriori._analysis.plots.predictive import plot_predictive
lazy from posteriori._analysis.plots.style import as_levels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# So many draws place the edge of a 95% band to 0.13 sd, and a tail probability of 0.05 to 0.011.
PLOTTED_DRAWS = 400


@tolerant_methods
@attrs.frozen(eq=False, repr=False)
class Presentation:
    """The methods of a Posterior that show it to a reader."""

    _solution: Solution

    def summary(
        self, names: Selection = None, *, levels: ArrayLike = LEVELS, hdi: float | None = None
    ) -> Summary:
        """The mean, sd and quantiles of these names, by default all, derived ones included.

        `hdi` adds the ends of the highest-density interval with that mass.
        """
        return summarize(self._solution, self._solution.names.selected(names), levels, hdi)

    def plot(
        self,
        names: Selection = None,
        *,
        overlay: Any = None,
        mass: float = 0.95,
        pairs: bool | None = None,
        labels: Labels = None,
        truths: Truths = None,
        levels: ArrayLike | None = None,
    ) -> Figure:
        """A Matplotlib figure of the marginals with their central intervals, and of the pairs.

        A positive entry that spans decades gets a log axis, and a discrete one bars and cells.

        Parameters
        ----------
        names
            The names, or entries such as `beta[0]`, to show. The default is all. Of more than
            100 entries it shows 16, the first of each name, and says so.
        overlay
            Another Posterior or an Approximation to draw in outline, a list of them, or a dict of
            them by their labels in the legend.
        mass
            The mass of the intervals.
        pairs
            Whether to show pairs. The default is to do so for up to 12 entries.
        labels
            What to call some names or entries. Only what lies between dollar signs is math.
        truths
            Values to mark, by name or entry. The axes stretch to hold them.
        levels
            The masses that the contours hold. The default is `mass` and half of it.
        """
        layers = [("posterior", self._solution), *_overlays(overlay)]
        return plot(layers, names, as_mass(mass), pairs, labels, truths, levels)

    def plot_curve(
        self,
        curve: Function,
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        yerr: ArrayLike | None = None,
        grid: ArrayLike | None = None,
        levels: ArrayLike = (0.68, 0.95),
        n: int = PLOTTED_DRAWS,
        rng: Seed = None,
        vectorized: bool = False,
    ) -> Figure:
        """A Matplotlib figure of a curve's median and central bands, over the data.

        Parameters
        ----------
        curve
            Gives a value at each of some places, as `lambda t, a, b: a + b * t` does. It gets the
            parameters that it names, and the places in the first argument that names none. If it
            names `rng` and adds noise, the bands are those of new observations.
        x, y, yerr
            The data, and their error bars: one size, one for each, or rows for below and above.
        grid
            The places at which the curve is drawn. The default is 600 across the range of `x`.
        levels
            The masses of the bands, each of which holds at one place at a time.
        n
            The number of draws, each of which costs one call.
        """
        data, masses, rng = Data.of(x, y, yerr), as_levels(levels), np.random.default_rng(rng)
        return plot_curve(self._solution, curve, data, grid, masses, n, rng, vectorized)

    def plot_predictive(
        self,
        simulate: Function,
        observed: ArrayLike,
        *,
        statistic: Function | None = None,
        n: int = PLOTTED_DRAWS,
        rng: Seed = None,
        vectorized: bool = False,
    ) -> Figure:
        """A Matplotlib figure of replicated data beside the observed: a predictive check.

        Counts are drawn as bars, and other data as distribution functions.

        Parameters
        ----------
        simulate
            Gives an array shaped like `observed`, from the parameters that it names and `rng`.
        observed
            The data. Entries that are NaN or masked are left out, of the replicates too.
        statistic
            A function of the data, such as `np.max`. It adds a histogram of the replicates' values,
            with the probability of reaching the observed one and its numerical error.
        n
            The most replicates, each of which costs one call.
        """
        n, rng = count("n", n), np.random.default_rng(rng)
        return plot_predictive(self._solution, simulate, observed, statistic, n, rng, vectorized)

    def plot_diagnostics(self) -> Figure:
        """A Matplotlib figure of the verdict, the errors against `tol`, and the weights."""
        return plot_diagnostics(self._solution)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _overlays(overlay: Any) -> list[tuple[str, Solution]]:
    """What a plot is to draw in outline, each with its title."""
    if isinstance(overlay, Mapping):
        titles, results = [*map(str, overlay)], [*overlay.values()]
    else:
        results = [*overlay] if isinstance(overlay, Sequence) else [overlay] * (overlay is not None)
        titles = ["approximation" if isinstance(r, Approximation) else "overlay" for r in results]
        if len(titles) > 1:
            titles = [f"{title} {i + 1}" for i, title in enumerate(titles)]
    for result in results:
        if not isinstance(result, Presentation | Approximation):
            raise TargetError(f"An overlay is a Posterior or an Approximation, not {result!r:.80}.")
    solutions = [r._solution if isinstance(r, Presentation) else as_draws(r) for r in results]
    return [*zip(titles, solutions, strict=True)]
