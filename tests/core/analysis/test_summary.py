import sys
from html.parser import HTMLParser

import attrs
import numpy as np
import pytest
from handmade import independent, same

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


def test_values_are_rounded_to_their_errors_and_lined_up():
    summary = po.Summary(
        ["ok"], ["a", "bb"], {"mean": po.Estimate([1.23456, -1234.5], [0.0123, 23])}, []
    )
    assert repr(summary).splitlines()[2:] == [
        "      mean",
        "a    1.235 ± 0.012",
        "bb   -1234 ± 23",
    ]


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
