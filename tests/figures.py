"""What the tests of figures share."""

import io

import pytest
from matplotlib import pyplot
from matplotlib.text import Text


@pytest.fixture(autouse=True)
def offscreen():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def texts(figure):
    """All that a figure says, once it has been drawn."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return "\n".join(text.get_text() for text in figure.findobj(Text))
