import sys
from html.parser import HTMLParser

import attrs
import numpy as np
import pytest
from handmade import from_draws, independent, same

import posteriori as po

NAMES = ["<b>&amp;", "$θ_1$"]


def oddly_named():
    def log_density(**values):
        return -sum(value**2 for value in values.values())

    target = po.from_log_density(log_density, dict.fromkeys(NAMES, po.real()), vectorized=True)
    return independent(1, 2000, target)


def test_the_verdict_comes_first():
    post = independent(1)
    assert repr(post).startswith("Not judged")
    post = po.Posterior(attrs.evolve(post._solution, tol=0.01, evaluations=12345)).annotated(
        route=("a", "b")
    )
    assert repr(post).splitlines()[0] == "Converged to tol=0.01 after 12,345 evaluations (a > b)"
    lines = repr(post.annotated(diagnostics=[po.Diagnostic("Odd.", "Look.")])).splitlines()
    assert lines[0].startswith("NOT CONVERGED")
    assert "Odd. Look." in lines[1]


def test_values_are_rounded_to_their_sds_and_lined_up():
    columns = {
        "mean": po.Estimate([0.29735324, -1234.56], [7.2e-7, 2.3]),
        "sd": po.Estimate([0.0123, 234.5], [1e-7, 1]),
    }
    assert repr(po.Summary(["ok"], ["a", "bb"], columns, [])).splitlines()[2:] == [
        "      mean      sd   numerical error",
        "a    0.297   0.012            7.2e-7",
        "bb   -1230     230               2.3",
    ]


@pytest.mark.parametrize(
    ("values", "errors", "printed"),
    [
        ([2459030.14312, 0.0312, 2459030.0821, 2459030.2059], 1e-4,
         "2459030.143 0.031 2459030.082 2459030.206 0.00010"),
        ([2.5291e-29, 4.01e-31, 2.4521e-29, 2.607e-29], 1e-33,
         "2.529e-29 4.0e-31 2.452e-29 2.607e-29 1.0e-33"),
        ([5.0591e31, 7.9e29, 4.904e31, 5.21e31], 1e27, "5.059e31 7.9e29 4.904e31 5.210e31 1.0e27"),
        ([3.25, 0, 3.25, 3.25], 7e-16, "3.25 0 3.25 3.25 0"),
        ([1.2345, 0.5432, 0.3456, 2.3456], 0.1, "1.2 0.5 0.3 2.3 0.10"),
        ([0.123, 0.21, 0.00123, 0.791], 1e-5, "0.12 0.21 0.0012 0.79 1.0e-5"),
        ([1.2345, 77.7, -12.34, 14.56], [np.inf, np.inf, 0.1, 0.1], "? ? -12 15 0.10"),
        ([np.inf, np.inf, 1.234, np.inf], [np.inf, np.inf, 0.01, np.inf], "inf inf 1.23 inf 0.010"),
        ([1e9, 1e12, 0.5, 1e9], [np.inf, np.inf, 0.01, 1e11], "? ? 0.50 ? 1.0e11"),
    ],
    ids=["offset", "tiny", "huge", "constant", "rough", "skewed", "heavy", "infinite", "swamped"],
)  # fmt: skip
def test_a_row_shows_only_digits_that_mean_something(values, errors, printed):
    row = po.Estimate([values], np.broadcast_to(errors, (1, 4)))
    columns = {title: row[:, i] for i, title in enumerate(["mean", "sd", "2.5%", "97.5%"])}
    lines = repr(po.Summary([], ["a"], columns, [])).splitlines()
    assert lines[2].split() == ["a", *printed.split()]
    assert lines[-1].startswith("? marks") == ("?" in printed)


def test_an_integer_s_quantiles_are_states_even_between_two_points():
    post = from_draws(np.repeat([3.0, 4.0, 8.0, 9.0], 500))
    assert post.quantile("x", 0.2501).value == pytest.approx(3.7)
    cells = repr(post.summary(levels=[0.1, 0.2501, 0.9])).splitlines()[3].split()
    assert cells[3:6] == ["3", "4", "9"]


def test_the_table_has_no_plus_or_minus_and_names_the_error():
    post = independent(1)
    for text in (repr(post), post._repr_html_(), post.summary().to_markdown()):
        assert "±" not in text
        assert f"log evidence {post.log_evidence.value:.2f} (numerical error 0.00" in text


def test_the_summary_holds_what_single_questions_give():
    post = independent(1)
    row = post.summary(levels=[0.1], hdi=0.8)["rate"]
    assert [*row] == ["mean", "sd", "10%", "hdi low", "hdi high"]
    assert same(row["sd"], post.sd("rate"))
    assert float(row["10%"]) == float(post.quantile("rate", 0.1))
    assert same(row["hdi high"], post.hdi("rate", 0.8)[1])


def test_rows_can_be_chosen_and_read_as_a_mapping():
    post = independent(1).derive(pair=lambda mu: [mu, 2 * mu])
    summary = post.summary(["pair", "rate"])
    assert [*dict(summary)] == ["pair[0]", "pair[1]", "rate"]
    assert same(summary["pair"]["mean"], post.mean("pair"))
    assert "mu" not in summary
    with pytest.raises(po.TargetError, match="levels="):
        post.summary([0.05, 0.95])


def test_only_evidence_from_a_bare_density_has_the_note_on_constants():
    assert "constant" not in repr(independent(1, 500))
    assert "constant" in repr(oddly_named())
    assert "constant" in oddly_named()._repr_html_()


def test_names_and_doubts_stay_text_in_html():
    parser, texts, tags = HTMLParser(), [], set()
    parser.handle_data, parser.handle_starttag = texts.append, lambda tag, _: tags.add(tag)
    parser.feed(oddly_named().annotated(diagnostics=["<i>x</i>"])._repr_html_())
    assert tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert {*NAMES, "[method] <i>x</i>"} <= set(texts)


def test_pandas_frames():
    post = independent(1).derive(pair=lambda mu: [mu, 2 * mu])
    frame = post.summary().to_pandas()
    assert [*frame.index] == ["mu", "rate", "pair[0]", "pair[1]"]
    assert frame.loc["rate", "mean"] == post.mean("rate").value
    assert frame.loc["rate", "mean error"] == post.mean("rate").error
    draws = post.to_pandas(100, rng=1)
    assert np.array_equal(draws["pair[1]"], post.draws(100, rng=1)["pair"][:, 1])


@pytest.mark.parametrize(
    ("method", "module"),
    [("to_pandas", "pandas"), ("to_arviz", "arviz"), ("plot", "matplotlib.pyplot")],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, method, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module.split('.')[0]}"):
        getattr(independent(1, 100), method)()
