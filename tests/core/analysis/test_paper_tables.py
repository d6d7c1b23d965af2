import attrs
import numpy as np
import pytest
from handmade import MU, TARGET, independent

import posteriori as po
from posteriori._analysis.latex import plus_minus
from posteriori._analysis.rounding import Number

POST = po.Posterior(attrs.evolve(independent(1)._solution, tol=0.01))


@pytest.mark.parametrize(
    ("values", "errors", "written"),
    [
        ([24.521, 25.294, 26.071], 1e-3, "25.29^{+0.78}_{-0.77}"),
        ([24.521, 25.294, 26.071], [0.05, 1e-3, 0.05], "25.3^{+0.8}_{-0.8}"),
        ([2459030.081, 2459030.142, 2459030.206], 1e-4, "2459030.142^{+0.064}_{-0.061}"),
        ([4.91e-31, 5.06e-31, 5.19e-31], 1e-35, r"(5.06^{+0.13}_{-0.15}) \times 10^{-31}"),
        ([1889, 1890, 1895], 0, "1890^{+5}_{-1}"),
        ([3.25, 3.25, 3.25], 0, "3.25"),
        ([1.5, 2.25, np.inf], [1e-3, 1e-3, np.inf], r"2.25^{+\infty}_{-0.75}"),
        ([1.5, 2.25, 3.5], [np.inf, 1e-3, 1e-3], "2.25^{+1.25}_{-?}"),
        ([1.5, 2.25, 3.5], np.inf, "?"),
    ],
)
def test_a_median_with_its_plus_and_minus(values, errors, written):
    numbers = map(Number, values, np.broadcast_to(errors, 3).tolist(), strict=True)
    assert plus_minus(*numbers) == f"${written}$"


def test_latex_takes_the_interval_from_the_summary():
    text = POST.summary("mu", levels=[0.16, 0.84]).to_latex(labels={"mu": r"$\mu_0$ in %"})
    low, median, high = POST.quantile("mu", [0.16, 0.5, 0.84]).value
    assert [low, high] == pytest.approx(MU.interval(0.68), abs=0.05)
    assert text.splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"Parameter & Median and 68\% interval \\",
        r"\hline",
        r"\noalign{\smallskip}",
        rf"$\mu_0$ in \% & ${median:.2f}^{{+{high - median:.2f}}}_{{{low - median:.2f}}}$ \\[4pt]",
        r"\hline",
        r"\end{tabular}",
    ]
    assert r"90\% HDI" in POST.summary(hdi=0.9).to_latex()
    with pytest.raises(po.TargetError, match="each side of the median"):
        POST.summary(levels=[0.9]).to_latex()


@pytest.mark.parametrize(
    ("name", "latex", "markdown"),
    [
        ("a_b&c%#", r"a\_b\&c\%\#", r"a\_b&amp;c%#"),
        (r"$\x{$", r"\$\textbackslash{}x\{\$", r"\$\\x{\$"),
        ("<b>|", r"\textless{}b\textgreater{}\textbar{}", r"&lt;b&gt;\|"),
        ("[a](b)\nc", "{}[a](b) c", "[a]&#40;b) c"),
        ("θ₁", r"$\theta$\textsubscript{1}", "θ₁"),
    ],
)
def test_names_stay_text(name, latex, markdown):
    summary = POST.derive({name: lambda mu: mu}, vectorized=True).summary(name)
    assert f"\n{latex} & $" in summary.to_latex()
    assert f"\n| {markdown} | " in summary.to_markdown()


def test_markdown_is_the_printed_table_with_labels():
    summary = POST.derive(pair=lambda mu: np.c_[mu, mu], vectorized=True).summary(["mu", "pair"])
    lines = summary.to_markdown(labels={"mu": r"$|\mu|$", "pair": ["a", "b"]}).splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines[2:5]]
    assert [row[0] for row in rows] == [r"$\vert \mu\vert$", "a", "b"]
    assert rows[0][1:] == repr(summary).splitlines()[3].split()[1:]
    with pytest.raises(po.TargetError, match="each of its 2 entries"):
        summary.to_markdown(labels={"pair": ["a"]})


@pytest.mark.parametrize(
    ("result", "caveat"),
    [
        (POST.annotated(diagnostics=["Odd.\n\\end{tabular}"]), "NOT CONVERGED"),
        (independent(1, 500), "Not judged"),
        (po.approximate(TARGET, rng=1), "Approximation"),
    ],
)
def test_a_doubt_goes_with_the_table(result, caveat):
    lines = [line for line in result.summary().to_latex().splitlines() if not line.startswith("%")]
    assert lines[-2:] == [rf"\multicolumn{{2}}{{l}}{{\textbf{{{caveat}}}}} \\", r"\end{tabular}"]
    assert result.summary().to_markdown().startswith(f"**{caveat}")
