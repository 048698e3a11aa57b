"""Arrays of more than 2^31 elements. Zeros that nobody has written take no memory, so most of this is cheap.

HLO_LARGE=1 adds the ops that write such an array, which need 12 GiB and some minutes.
"""

import os

import numpy as np
import pytest

import xdsl_hlo

ROWS, COLUMNS = 2**16 + 2, 2**15
N = ROWS * COLUMNS
MARKS = {5: 1, 2**31 - 1: 2, 2**31: 3, N - 2: 4}
CALLEES = """
sum { a = s8[] parameter(0) b = s8[] parameter(1) ROOT c = add(a, b) }
less { a = s8[] parameter(0) b = s8[] parameter(1) ROOT c = compare(a, b), direction=LT }
best { a = s8[] parameter(0) i = s64[] parameter(1) b = s8[] parameter(2) j = s64[] parameter(3)
  first = compare(a, b), direction=GE  ROOT r = tuple(select(first, a, b), select(first, i, j)) }"""
SCATTER = (
    "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
)
GATHER = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"


def by_place(place):
    """The marks, each moved to `place(its position)`, and added where they meet."""
    moved = {}
    for at, value in MARKS.items():
        moved[place(at)] = moved.get(place(at), 0) + value
    return moved


# An instruction on the vector `x`, the matrix `m` or the marks' positions `at`, and its result's nonzeros.
READS = {
    f"slice(x), slice={{[{2**31}:{N}]}}": {0: 3, N - 2 - 2**31: 4},
    "dynamic-slice(x, last), dynamic_slice_sizes={2}": {0: 4},
    f"gather(x, at), {GATHER}": dict(enumerate(MARKS.values())),
    "reduce(x, zero), dimensions={0}, to_apply=sum": {0: 10},
    "reduce(m, zero), dimensions={0}, to_apply=sum": by_place(lambda at: at % COLUMNS),
    "reduce(m, zero), dimensions={1}, to_apply=sum": by_place(lambda at: at // COLUMNS),
    "get-tuple-element(largest), index=1": {0: N - 2},
    "dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}": {0: 30},
    "dot(m, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0}": by_place(lambda at: at // COLUMNS),
}
WRITES = {
    "add(x, x)": {at: 2 * value for at, value in MARKS.items()},
    "reverse(x), dimensions={0}": by_place(lambda at: N - 1 - at),
    "transpose(m), dimensions={1,0}": by_place(lambda at: at % COLUMNS * ROWS + at // COLUMNS),
    "pad(x, zero), padding=3_1": by_place(lambda at: at + 3),
    "concatenate(x, s8[1] constant({9})), dimensions={0}": MARKS | {N: 9},
    "dynamic-update-slice(x, s8[1] constant({9}), last)": MARKS | {N - 2: 9},
    f"scatter(x, at, s8[4] constant({{1, 1, 1, 1}})), {SCATTER}, to_apply=sum": {
        at: value + 1 for at, value in MARKS.items()
    },
    "reduce-window(x, zero), window={size=2 stride=2}, to_apply=sum": by_place(lambda at: at // 2),
    "sort(m), dimensions={1}, to_apply=less": by_place(lambda at: at | (COLUMNS - 1)),
    f"reduce-window(x, zero), window={{size={N} pad={N - 1}_0}}, to_apply=sum"
    " before = pad(y, zero), padding=1_-1  ROOT z = subtract(y, before)": MARKS,
}


@pytest.fixture(scope="module")
def marked():
    x = np.zeros(N, np.int8)
    x[list(MARKS)] = list(MARKS.values())
    return x


def run(body, x, **options):
    text = f"""{CALLEES} e {{
      x = s8[{N}] parameter(0)  at = s64[4] parameter(1)  last = s64[] parameter(2)
      m = s8[{ROWS},{COLUMNS}] reshape(x)  zero = s8[] constant(0)  one = s8[] constant(1)
      ones = s8[{COLUMNS}] broadcast(one), dimensions={{}}  places = s64[{N}] iota(), iota_dimension=0
      largest = reduce(x, places, zero, s64[] constant(0)), dimensions={{0}}, to_apply=best
      y = {body} }}"""
    y = xdsl_hlo.compile(text, **options)(x, np.array(list(MARKS)), np.int64(N - 2)).reshape(-1)
    assert np.count_nonzero(y) < 10
    return {int(at): int(y[at]) for at in np.flatnonzero(y)}


@pytest.mark.parametrize(("body", "wanted"), (READS | (WRITES if "HLO_LARGE" in os.environ else {})).items())
def test_an_op_reaches_past_two_billion_elements(body, wanted, marked):
    assert run(body, marked) == wanted


def test_tiles_reach_past_two_billion_elements(marked):
    """A sort is not fused with its reader, and the limit leaves no room for its result."""
    body = f"""s8[{N},2] broadcast(x), dimensions={{0}}
      sorted = sort(y), dimensions={{1}}, to_apply=less
      ROOT z = reduce(sorted, zero), dimensions={{0,1}}, to_apply=sum"""
    assert run(body, marked, memory_limit=N + 2**24) == {0: 20}
