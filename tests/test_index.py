"""Index expressions agree with Python's integers, and their ranges hold."""

import itertools
import random

import pytest

from xdsl_hlo.lowering.index import Index, Variable, delinearize, linearize


def random_expression(rng, variables, depth):
    """An index, and a function that computes the same from the variables' values."""
    if depth == 0:
        variable = rng.choice(variables)
        return Index.of(variable), lambda values: values[variable]
    (x, f), n = random_expression(rng, variables, depth - 1), rng.choice([1, 2, 3, 4, 6, 8, 12])
    y, g = random_expression(rng, variables, rng.randrange(depth))
    return rng.choice(
        [
            (x * n + y, lambda values: f(values) * n + g(values)),
            (x - y - n, lambda values: f(values) - g(values) - n),
            (x // n, lambda values: f(values) // n),
            (x % n, lambda values: f(values) % n),
            (((x // n) * n + x % n).recombined(), f),
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_simplification_keeps_values(seed):
    rng = random.Random(seed)
    variables = [Variable(0, 3), Variable(0, 5), Variable(2, 4)]
    for _ in range(30):
        index, function = random_expression(rng, variables, 4)
        for numbers in itertools.product(*(range(v.low, v.high + 1) for v in variables)):
            values = dict(zip(variables, numbers))
            assert index.substitute({v: Index(n) for v, n in values.items()}) == Index(function(values))
            assert index.low <= function(values) <= index.high


def test_a_reshape_and_its_inverse_cancel():
    number = Index.of(Variable(0, 2 * 3 * 5 * 7 - 1))
    assert linearize(delinearize(number, (2, 3, 5, 7)), (2, 3, 5, 7)) == number


def test_a_lane_leaves_a_division():
    step, lane = Variable(0, 99), Variable(0, 15, is_lane=True)
    row, column = divmod(Index(0, {step: 16, lane: 1}), 64)
    assert (row.stride(lane), column.stride(lane)) == (0, 1)
