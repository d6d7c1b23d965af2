import os
import pickle

import attrs
import numpy as np
import pytest
from handmade import DESIGNS, from_draws, independent, same
from scipy import stats

import posteriori as po


@pytest.fixture
def path(tmp_path):
    independent(1, 60).save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


def rewrite(path, **changes):
    with np.load(path, allow_pickle=False) as arrays:
        members = {**arrays, **changes}
    np.savez(path, **{key: value for key, value in members.items() if value is not None})


@pytest.mark.parametrize("make", DESIGNS)
def test_the_same_answers_to_old_and_new_questions(make, path):
    post = make(1).derive(ratio=lambda mu, rate: rate / mu, vectorized=True)
    post = po.Posterior(attrs.evolve(post._solution, tol=0.01, evaluations=7)).annotated(
        route=("a", "b")
    )
    post.save(path)
    po.load(path).save(path)
    loaded = po.load(path)
    assert repr(loaded) == repr(post)
    assert (loaded.converged, loaded.ess, loaded.details) == (True, post.ess, post.details)
    for ask in (
        lambda p: p.cov(),
        lambda p: p.sd("ratio"),
        lambda p: p.hdi("rate")[0],
        lambda p: p.mean(lambda mu, rate: np.sin(mu * rate), vectorized=True),
        lambda p: p.probability(lambda ratio: ratio > 2, vectorized=True),
        lambda p: p.derive(square=lambda mu: mu**2, vectorized=True).quantile("square", 0.2),
        lambda p: p.with_priors({"mu": stats.norm(0, 2)}).mean("mu"),
        lambda p: p.with_priors({"rate": stats.expon()}).quantile("rate", 0.5),
    ):
        assert same(ask(loaded), ask(post))
    assert np.array_equal(loaded.draws(rng=1)["ratio"], post.draws(rng=1)["ratio"])
    assert np.array_equal(loaded.points, post.points)


def test_a_reweighted_posterior_keeps_its_new_priors(path):
    new = independent(1).with_priors({"mu": stats.norm(0, 2)})
    new.save(path)
    again = {"mu": stats.norm(1, 2)}
    assert same(po.load(path).with_priors(again).log_evidence, new.with_priors(again).log_evidence)


def test_names_fixed_values_doubts_and_details(path):
    params = {"$array": po.circular(), "a/θ": po.real(), "k": 3, "data": np.arange(3)}
    post = independent(1, 500, po.from_log_density(lambda **v: -(v["a/θ"] ** 2), params))
    doubt = po.Diagnostic("Odd.", "Look.", fault="model", code="odd")
    details = {"rate": np.float32(0.5), "ladder": np.arange(2.0), "z": po.Estimate(1, 2), "f": len}
    post = post.annotated(diagnostics=[doubt], **details)
    post.save(path)
    loaded = po.load(path)
    assert repr(loaded) == repr(post)
    assert loaded.diagnostics == (doubt,)
    assert float(loaded.mean(lambda k, data: data[:k].sum())) == pytest.approx(3)
    assert loaded.details["rate"] == 0.5
    assert loaded.details["ladder"].tolist() == [0, 1]
    assert same(loaded.details["z"], details["z"])
    assert loaded.details["f"] == repr(len)


def test_an_unnamed_array_takes_any_name_after_loading(path):
    from_draws(np.arange(12.0).reshape(6, 2)).save(path)
    assert float(po.load(path).mean(lambda theta: theta[1])) == pytest.approx(6)


@pytest.mark.parametrize("name", ["fit", "fit.v2", "résultat final.npz"])
def test_the_file_is_at_exactly_the_path_given(tmp_path, name):
    post = independent(1, 60)
    post.save(str(tmp_path / name))
    assert os.listdir(tmp_path) == [name]
    assert repr(po.load(str(tmp_path / name))) == repr(post)


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_alone(path, monkeypatch, failure):
    def fail(file, **arrays):
        file.write(b"PK")
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(failure)):
        independent(2, 60).save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        po.load(tmp_path / "absent.npz")
    with pytest.raises(FileNotFoundError, match=r"fit\.npz"):
        independent(1, 60).save(tmp_path / "absent" / "fit.npz")


def test_damage_never_changes_an_answer(path):
    whole, expected, refused = path.read_bytes(), repr(po.load(path)), 0
    for at in range(0, len(whole), 29):
        path.write_bytes(whole[:at])
        with pytest.raises(po.FileFormatError, match=r"fit\.npz"):
            po.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :])
        try:
            assert repr(po.load(path)) == expected
        except po.FileFormatError:
            refused += 1
    assert refused > len(whole) / 29 / 2


def test_missing_or_misshapen_arrays(path):
    with np.load(path) as arrays:
        (key,) = (key for key in arrays if key.endswith("weights"))
    for weights in (np.ones(3) / 3, np.ones(60), np.array([len]), None):
        independent(1, 60).save(path)
        rewrite(path, **{key: weights})
        with pytest.raises(po.FileFormatError, match="damaged"):
            po.load(path)


def test_foreign_files(path):
    np.savez(path, x=np.arange(3))
    for content in (path.read_bytes(), b"alpha,beta\n1,2\n", pickle.dumps({"a": 1})):
        path.write_bytes(content)
        with pytest.raises(po.FileFormatError, match="not a Posterior"):
            po.load(path)


def test_a_newer_file(path):
    rewrite(path, format_version=3)
    with pytest.raises(po.FileFormatError, match=r"version 3.*Upgrade"):
        po.load(path)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_saving_over_a_file_keeps_its_mode(mode, tmp_path):
    post = po.infer(po.from_log_density(lambda x: -x * x, po.real(), vectorized=True), rng=0)
    (path := tmp_path / "post.npz").touch()
    path.chmod(mode)
    post.save(path)
    assert path.stat().st_mode & 0o777 == mode
