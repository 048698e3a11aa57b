"""Fresh names never collide."""

import itertools
import random

import pytest

from xdsl_hlo.dialects.names import Names


@pytest.mark.parametrize("wanted", sorted(set(itertools.permutations(["x", "x", "x.1"]))))
def test_a_generated_name_and_a_requested_one(wanted):
    names = Names()
    given = [names.fresh(name) for name in wanted]
    assert sorted(given) == ["x", "x.1", "x.2"]
    assert given[0] == wanted[0]


def test_taken_names_are_skipped():
    assert Names(["x", "x.1", "x.2"]).fresh("x") == "x.3"


def test_random_requests():
    rng, names = random.Random(0), Names()
    suffixes = ["", "", ".1", ".2", ".02", ".10", ".1.1", ".", ".remat"]
    given = [names.fresh(rng.choice(["x", "x.1", ""]) + rng.choice(suffixes)) for _ in range(2000)]
    assert len(set(given)) == len(given)
