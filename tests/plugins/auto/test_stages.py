"""`Auto` as a loop over stages that a stranger can replace."""

import copy
from typing import Protocol, runtime_checkable

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori import toolkit
from posteriori.methods import Auto, Grid, Importance, MultiStart, Newton, ProprietyCheck, When

NEEDLE = np.array([300.0, -200, 500])


def normal(dim):
    return po.from_log_density(lambda x: -0.5 * (x * x).sum(1), po.real(dim), vectorized=True)


def with_a_needle(x):
    return np.logaddexp(*(stats.norm.logpdf(x, *at).sum(1) for at in ((0, 1), (NEEDLE, 0.01))))


class KnownModes:
    def find_modes(self, target, *, rng):
        return po.Modes([po.LocalMode.at(target, point) for point in (np.zeros(3), NEEDLE)])


class Spy:
    def run(self, target, state, *, rng, stop):
        self.target, self.state, self.stop = target, state, stop
        return state


class Declines:
    def integrate(self, target, *, rng, stop):
        raise po.UnsupportedTarget("Not this one.")


class Plain:
    """It has a `run` of its own, which is no Stage's."""

    def integrate(self, target, *, rng, stop):
        return po.Posterior.from_samples(target, self.run(rng, target.space.dim))

    def run(self, rng, dim):
        return rng.standard_normal((12_000, dim))


def test_a_strangers_mode_finder_replaces_the_first_stage():
    target = po.from_log_density(with_a_needle, po.real(3), vectorized=True)
    post = po.infer(target, method=Auto(stages=(KnownModes(), *Auto().stages[1:])), rng=0)
    assert post.converged
    np.testing.assert_allclose(post.mean("x").value, NEEDLE / 2, rtol=0.02)


@pytest.mark.parametrize("name", ["grid", "importance", "adaptive_importance", "tempering"])
def test_a_method_holds_its_mode_finder_in_a_field(name):
    method = copy.replace(po.resolve(name, "integrator"), modes=KnownModes())
    target = po.from_log_density(with_a_needle, po.real(3), vectorized=True)
    evidence = po.infer(target, method=method, tol=0.05, rng=0).log_evidence
    assert evidence.value == pytest.approx(np.log(2), abs=0.1)


@pytest.mark.parametrize("finder", [MultiStart(), Newton(), "multi_start"])
def test_each_kind_fills_its_part_of_the_state(finder):
    spy = Spy()
    post = po.infer(normal(3), method=Auto(stages=(finder, "laplace", spy, Importance())), rng=0)
    assert post.converged
    np.testing.assert_allclose(spy.state.modes[0].point, 0, atol=0.01)
    np.testing.assert_allclose(spy.state.proposal.covariance, np.eye(3), atol=0.01)


def test_a_stage_that_declines_is_skipped_and_a_final_answer_ends_the_loop():
    spy = Spy()
    post = po.infer(normal(2), method=Auto(stages=(Declines(), Plain(), spy)), rng=0)
    assert post.converged
    assert post.details["route"] == ("Plain",)
    assert not vars(spy)


@pytest.mark.parametrize(
    ("stages", "error", "words"),
    [
        ((Declines(),), po.UnsupportedTarget, "Not this one"),
        ((MultiStart(),), po.UnsupportedTarget, "No stage gave a posterior"),
        ((MultiStart(), 3), po.TargetError, "3 cannot be a stage"),
    ],
)
def test_stages_that_give_no_answer_say_why(stages, error, words):
    with pytest.raises(error, match=words):
        po.infer(normal(2), method=Auto(stages=stages), rng=0)


def test_a_worse_answer_does_not_replace_a_better_one():
    class Few(Plain):
        def run(self, rng, dim):
            return rng.standard_normal((100, dim))

    with pytest.warns(po.ConvergenceWarning):
        post = po.infer(normal(2), method=Auto(stages=(Plain(), Few())), tol=0.001, rng=0)
    assert len(post.points) == 12_000


def test_doubts_about_the_target_reach_a_strangers_answer():
    flat = po.from_log_density(lambda x: -(x[:, 0] ** 2), po.real(2), vectorized=True)
    with pytest.warns(po.ConvergenceWarning, match=r"x\[1\]"):
        po.infer(flat, method=Auto(stages=(MultiStart(), ProprietyCheck(), Plain())), rng=0)


def test_the_target_enforces_a_stages_budget():
    class Greedy:
        def integrate(self, target, *, rng, stop):
            assert toolkit.remaining(target) == stop.remaining == 250
            while True:
                target.log_density(np.zeros((100, 1)))

    alone = po.infer(normal(1), method=Grid(), rng=0)
    post = po.infer(normal(1), method=Auto(stages=(When(Greedy(), lambda *_: 250), Grid())), rng=0)
    assert post.converged
    assert 200 <= post.evaluations - alone.evaluations <= 250


@pytest.mark.parametrize("method", [Auto(), Importance()])
def test_a_narrowed_stop_binds_the_search_too(method):
    sizes = []

    def log_density(x):
        sizes.append(len(x))
        return (3 * np.log(x) - x).sum(1)

    target = po.from_log_density(log_density, po.positive(40), vectorized=True)
    method.integrate(target, rng=np.random.default_rng(0), stop=po.Stop().within(2000))
    assert 0 < sum(sizes) <= 2000


def test_every_view_passes_on_what_the_target_offers():
    @runtime_checkable
    class HasPointwise(Protocol):
        def pointwise(self, points): ...

    class Own:
        space, unit = normal(1).space, "metre"

        def log_density(self, points):
            return -0.5 * points[:, 0] ** 2

        def pointwise(self, points):
            return points

    spy = Spy()
    po.infer(Own(), method=Auto(stages=(When(spy, lambda *_: 10), Grid())), rng=0)
    for view in (spy.target, po.WithoutJacobian(spy.target)):
        assert isinstance(view, HasPointwise)
        assert view.unit == "metre"


def test_the_view_without_a_jacobian_keeps_the_prior_without_it():
    target = po.from_likelihood(lambda x: 0.0, stats.gamma(3))
    found = po.WithoutJacobian(target).log_prior(np.log([[2.0]]))
    assert found == pytest.approx(stats.gamma(3).logpdf(2))
