"""The example, against a 700 by 700 grid."""

import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

import posteriori as po


@pytest.mark.filterwarnings("error")
def test_the_whole_analysis(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    found = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "bioassay.py"))
    pyplot.close("all")
    post = found["post"]
    assert capsys.readouterr().out.startswith("Converged")
    assert float(found["factor"]) == pytest.approx(2.11, abs=0.02)
    assert [*map(float, post.interval("ld50"))] == pytest.approx([-0.29, 0.15], abs=0.012)
    assert found["outcomes"].mean() == pytest.approx(4.43, abs=0.025)
    assert float(found["tighter"].mean("beta")) == pytest.approx(6.36, abs=0.03)
    assert found["tighter"].converged
    assert Path("bioassay.png").read_bytes().startswith(b"\x89PNG")
    assert repr(po.load("bioassay.npz")) == repr(post)
