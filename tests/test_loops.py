"""Trip counts, affine values and counter ranges."""

import itertools
import operator

from helpers import parse

from xdsl_hlo.analysis.loops import Affine, Loop

LOOP = """
test {{
  state = (s8[], s8[]) parameter(0)
  i = s8[] get-tuple-element(state), index=0
  n = s8[] get-tuple-element(state), index=1
  ROOT more = pred[] compare(i, n), direction={direction}
}}
body {{
  state = (s8[], s8[]) parameter(0)
  i = s8[] get-tuple-element(state), index=0
  n = s8[] get-tuple-element(state), index=1
  step = s8[] constant({step})
  next = s8[] add(step, i)
  mirrored = s8[] subtract(n, next)
  scaled = s8[] multiply(i, n)
  wide = s32[] convert(scaled)
  squared = s8[] multiply(i, i)
  ROOT r = tuple(next, n)
}}
ENTRY main {{
  start = s8[] constant({start})
  n = s8[] {bound}
  init = tuple(start, n)
  ROOT loop = (s8[], s8[]) while(init), condition=test, body=body
}}
"""


def loop(start, direction, bound, step):
    bound = "parameter(0)" if bound is None else f"constant({bound})"
    return Loop.of(parse(LOOP.format(start=start, direction=direction, bound=bound, step=step)).entry.root)


def test_trips_are_those_of_running_the_loop():
    directions = ["LT", "LE", "GT", "GE", "EQ", "NE"]
    for start, direction, bound, step in itertools.product(
        [0, 7], directions, [-128, 0, 7, 127], [-3, 0, 1, 2]
    ):
        i, trips = start, 0
        while trips is not None and getattr(operator, direction.lower())(i, bound):
            i += step
            trips = trips + 1 if step and -128 <= i <= 127 else None  # It wraps around, or never ends.
        assert loop(start, direction, bound, step).trips == trips, (start, direction, bound, step)


def test_affine_values_do_not_wrap():
    def forms(bound):
        return {op.id: form for op, form in loop(0, "LT", bound, 1).affine.items()}

    assert forms(10)["mirrored"] == Affine(9, -1)
    assert forms(10)["wide"] == Affine(0, 10)
    assert "squared" not in forms(10)
    assert not {"scaled", "wide"} & forms(20).keys()


def test_ranges_under_an_unknown_bound():
    assert list(loop(0, "LT", None, 1).counter_ranges().values()) == [(0, 126)]
    assert not loop(0, "LT", None, 2).counter_ranges()
    assert not loop(0, "LE", None, 1).counter_ranges()


def test_invariants():
    assert loop(0, "LT", None, 1).invariant == {1}
