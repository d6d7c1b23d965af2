import itertools
import operator

import numpy as np
import pandas as pd
import pytest

from posteriori import Estimate

pytestmark = pytest.mark.filterwarnings("error")
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
TWO, PAIR = Estimate(2, 0.01), Estimate([1, 2], [0.1, 0.1])


@pytest.mark.parametrize("operate", OPERATORS)
def test_the_interval_just_holds_every_result_of_the_operands_intervals(operate):
    rng = np.random.default_rng(0)
    signs = 1 if operate is operator.pow else rng.choice([-1, 1], (2, 500))
    a, b = map(
        Estimate, signs * rng.uniform(0.5, 3, (2, 500)), rng.uniform(0, 0.2, (2, 500)), strict=True
    )
    found = operate(a, b)
    misses = [
        abs(operate(a.value + i * a.error, b.value + j * b.error) - found.value)
        for i, j in itertools.product(range(-2, 3), repeat=2)
    ]
    assert np.array_equal(found.value, operate(a.value, b.value))
    assert np.max(misses, axis=0) == pytest.approx(2 * found.error)


@pytest.mark.parametrize("operate", OPERATORS)
@pytest.mark.parametrize("number", [3, 3.0, np.float32(3), np.int64(3), np.array([3, 3])])
def test_numbers_are_exact_on_either_side(operate, number):
    exact = Estimate(3, 0)
    for found, expected in [
        (operate(TWO, number), operate(TWO, exact)),
        (operate(number, TWO), operate(exact, TWO)),
    ]:
        assert np.shape(found.error) == np.shape(number)
        assert np.all((found.value == expected.value) & (found.error == expected.error))


def test_what_may_be_zero_or_is_unknown_gives_no_small_error():
    near_zero = Estimate(0.015, 0.01)
    for found in (1 / near_zero, near_zero**-2, TWO / 0, (-TWO) ** 0.5, 0 * Estimate(1, np.inf)):
        assert found.error == np.inf
    assert (Estimate(0, 0.1) ** 2).error == pytest.approx(0.02)
    assert (Estimate(1, 1e-20) + 1e9).error > 1e-8


def test_signs_comparisons_and_rounding():
    assert repr((-TWO, abs(-TWO), +TWO)) == "(-2.000 ± 0.010, 2.000 ± 0.010, 2.000 ± 0.010)"
    assert 1 < TWO <= 2 == TWO != Estimate(3, 0)
    assert (np.ones(2) < PAIR).tolist() == (PAIR > 1).tolist() == [False, True]
    assert (round(TWO / 3, 2), round(TWO), round(PAIR / 3, 1).tolist()) == (0.67, 2, [0.3, 0.7])
    with pytest.raises(TypeError):
        TWO + "a"


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("", "2.000 ± 0.010"),
        ("+.2f", "+2.00 ± 0.01"),
        (".0%", "200% ± 1%"),
        ("15", "  2.000 ± 0.010"),
        ("*<13.2f", "2.00 ± 0.01**"),
    ],
)
def test_format(spec, text):
    assert format(TWO, spec) == text


def test_it_still_passes_for_its_value():
    assert float(TWO) == 2
    assert TWO == pytest.approx(2) == TWO
    assert np.allclose(PAIR, [1, 2])
    assert np.exp(PAIR).tolist() == np.exp([1, 2]).tolist()
    assert np.sum(PAIR) == 3
    assert Estimate(0, 1)
    assert PAIR
    assert {TWO: "a", PAIR: "b"}[PAIR] == "b"
    assert hash(TWO) == hash(2)
    array = np.ones(2)
    array -= TWO
    assert array.tolist() == [-1, -1]


def test_other_libraries_arrays_get_the_value():
    series = pd.Series([1.0, 5.0])
    assert (series - TWO).tolist() == (-(TWO - series)).tolist() == [-1, 3]
    assert (series % TWO).tolist() == [1, 1]
    assert (series > TWO).tolist() == [False, True]
    assert (series.to_frame() * TWO)[0].tolist() == [2, 10]
    assert (TWO * np.ma.array([1, 5], mask=[0, 1])).tolist() == [2, None]
