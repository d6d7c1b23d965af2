import attrs
import numpy as np
import pytest
from handmade import chained, errors_off, independent, log_likelihood
from scipy import stats

import posteriori as po
from posteriori._results.comparison import Comparison


def with_evidence(value, error=0.01, **fields):
    post = po.Posterior(attrs.evolve(independent(1, 100)._solution, tol=0.01, **fields))
    return post.annotated(log_evidence=po.Estimate(value, error))


def test_against_the_closed_form_with_errors_that_cover():
    priors = {"mu": stats.norm(0, 1), "rate": stats.gamma(2)}
    other = po.from_likelihood(log_likelihood, priors, vectorized=True)
    truth = stats.norm(0, np.sqrt(10)).pdf(1) / stats.norm(0, np.sqrt(2)).pdf(1)
    misses = []
    for seed in range(60):
        a = po.Posterior(attrs.evolve(independent(seed, 1000)._solution, tol=0.1))
        b = po.Posterior(attrs.evolve(independent(seed + 100, 1000, other)._solution, tol=0.1))
        misses.append(
            [
                errors_off(po.log_bayes_factor(a, b), np.log(truth)),
                errors_off(po.bayes_factor(a, b), truth),
                errors_off(po.model_probabilities([a, b]), np.array([truth, 1]) / (1 + truth)),
            ]
        )
    assert ((np.array(misses) < 2).mean(0) >= 0.88).all()
    assert (np.mean(misses, axis=0) > 0.5).all()


def test_probabilities_by_name_with_prior_weights_far_from_zero():
    models = {k: with_evidence(-1e9 + np.log(v)) for k, v in {"a": 1, "b": 2, "c": 5}.items()}
    found = po.model_probabilities(models, prior={"c": 0, "b": 1, "a": 2})
    assert found.value == pytest.approx([0.5, 0.5, 0])
    assert float(po.model_probabilities(models)["c"]) == pytest.approx(5 / 8)
    assert [line.split()[0] for line in repr(found).splitlines()] == ["a", "b", "c"]
    assert float(po.model_probabilities([models["a"]])[0]) == 1


def test_a_huge_factor_overflows_only_outside_log_space():
    a, b = with_evidence(0), with_evidence(-1e4)
    assert float(po.log_bayes_factor(a, b)) == 1e4
    assert float(po.bayes_factor(a, b)) == np.inf
    assert float(po.bayes_factor(b, a)) == 0
    assert po.model_probabilities([a, b]).value.tolist() == [1, 0]


@pytest.mark.parametrize(
    "compare", [po.bayes_factor, po.log_bayes_factor, lambda *both: po.model_probabilities(both)]
)
def test_doubts_notes_and_missing_evidence(compare):
    sound, doubtful = with_evidence(0), with_evidence(0, diagnostics=["A mode may be missing."])
    assert compare(sound, sound).converged
    assert "constant" not in repr(compare(sound, sound))
    assert "constant" in repr(compare(sound, with_evidence(0, normalised=False)))
    with pytest.warns(po.ConvergenceWarning, match="A mode may be missing"):
        found = compare(sound, doubtful)
    assert not found.converged
    assert repr(found).startswith("IN DOUBT")
    with pytest.warns(po.ConvergenceWarning, match="tol"):
        compare(independent(1, 100), sound)
    with pytest.raises(po.TargetError, match="no evidence"):
        compare(sound, chained(1, 100))
    with pytest.raises(po.TargetError, match="Expected a Posterior"):
        compare(sound, -3.2)


@pytest.mark.parametrize("prior", [[1], [1, -1], [0, 0], [1, np.nan], {0: 1, 2: 1}])
def test_bad_prior_weights(prior):
    with pytest.raises(po.TargetError, match="prior needs a weight"):
        po.model_probabilities([with_evidence(0), with_evidence(1)], prior)


def test_arithmetic_keeps_a_comparison_s_doubts_and_labels():
    doubt = po.Diagnostic("Odd.", "Look.")
    sound = Comparison([0.2, 0.8], [0.01, 0.01], labels=("a", "b"))
    doubted = Comparison(2.0, 0.1, diagnostics=(doubt,), notes=("Check.",))
    for found in (-doubted, 1 / doubted, np.ones(2) * doubted, po.Estimate(1, 0) - doubted):
        assert (found.diagnostics, found.notes) == ((doubt,), ("Check.",))
    assert not (sound * doubted)["b"].converged
    assert (100 * sound)["b"].value == 80
    assert f"{doubted:.1f}" == "2.0 ± 0.1 (IN DOUBT)"
    assert f"{doubted}" == repr(doubted)
    with pytest.raises(po.TargetError, match="another order"):
        sound - Comparison([0.8, 0.2], [0.01, 0.01], labels=("b", "a"))
