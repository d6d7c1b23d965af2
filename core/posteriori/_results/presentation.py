"""A Posterior's tables and figures."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
from numpy.typing import ArrayLike

from posteriori._analysis.summary import LEVELS, Summary, summarize
from posteriori._base.errors import TargetError
from posteriori._base.float_errors import tolerant_methods
from posteriori._base.validation import as_mass
from posteriori._estimation.quantities import Selection
from posteriori._estimation.solution import Solution
from posteriori._results.approximation import Approximation, as_draws
lazy from posteriori._analysis.diagnostic_plots import plot_diagnostics
lazy from posteriori._analysis.plots import plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    ) -> Figure:
        """A Matplotlib figure of the marginals with their central intervals, and of the pairs.

        Parameters
        ----------
        names
            The names, or entries such as `beta[0]`, to show. The default is all.
        overlay
            Another Posterior or an Approximation to draw in outline, a list of them, or a dict of
            them by their labels in the legend.
        mass
            The mass of the intervals and of the outer contours. The inner ones hold half as much.
        pairs
            Whether to show pairs. The default is to do so for up to 12 entries.
        """
        layers = [("posterior", self._solution), *_overlays(overlay)]
        return plot(layers, names, as_mass(mass), pairs)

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
