"""Ways in which a run of two members goes wrong. Tests run them on threads, and this file under mpiexec."""

import os
import signal
import time

import numpy as np
import pytest
from random_groups import FLIGHT, SHAPE

import xdsl_hlo
from xdsl_hlo import HloError

STATE = f"(s32[], s32[], {SHAPE})"
X = np.arange(72, dtype=np.int32).reshape(6, 12)
SEND = f"""s = {FLIGHT} send(state#2, t), channel_id=7
  done = send-done(s), channel_id=7
  y = copy(state#2)"""
RECV = f"""r = {FLIGHT} recv(t), channel_id=7
  done = recv-done(r), channel_id=7
  y = add(state#2, done#0)"""


def member(name, step):
    """Twice, it asks the host for the trip count of an inner loop that communicates."""
    return f"""HloModule {name}
more {{
  state = {STATE} parameter(0)
  ROOT more = compare(state#0, state#1), direction=LT
}}
busy {{
  state = {STATE} parameter(0)
  ROOT next = tuple(multiply(state#0, state#0), state#1, state#2)
}}
inner {{
  state = {STATE} parameter(0)
  t = token[] after-all()
  {step}
  ROOT next = tuple(add(state#0, s32[] constant(1)), state#1, y)
}}
outer {{
  state = {STATE} parameter(0)
  ask = (s32[], u32[], token[]) recv(token[] after-all()), channel_id=1, is_host_transfer=true
  told = recv-done(ask), channel_id=1, is_host_transfer=true
  forever = while(tuple(told#0, s32[] constant(1), state#2)), condition=more, body=busy
  ran = while(tuple(s32[] constant(0), forever#0, state#2)), condition=more, body=inner
  ROOT next = tuple(add(state#0, s32[] constant(1)), state#1, ran#2)
}}
ENTRY main {{
  x = {SHAPE} parameter(0)
  loop = while(tuple(s32[] constant(0), s32[] constant(2), x)), condition=more, body=outer
  ROOT result = get-tuple-element(loop), index=2
}}
"""


TEXTS = [member("a", SEND), member("b", RECV)]


def run(group, *answers):
    """Each member's two answers: a trip count, 0 to compute for ever, or a function to call."""
    left = [list(own) for own in answers]

    def from_host(member, id):
        answer = left[member].pop(0)
        return answer() if callable(answer) else answer

    return group([X], [X], from_host=from_host)


def boom():
    raise ValueError("boom")


def control_c():
    time.sleep(0.3)  # until the other member has begun
    os.kill(os.getpid(), signal.SIGINT)
    return 0


def check_all(group):
    def works():
        assert np.array_equal(run(group, [2, 3], [2, 3])[group.members[-1]], X * (1, 6)[group.members[-1]])

    works()
    for answers, message in [
        (([2, 3], [2, 2]), r"member 0 \(@a\) .*send-done %done on channel 7"),
        (([2, 2], [2, 3]), r"member 1 \(@b\) .*recv-done %done on channel 7"),
        (([3, 2], [2, 3]), r"(?s)(?=.*trip counts differ).*channel 7"),
        (
            ([2, 2], [2, boom]),
            r"member 1 \(@b\) failed: ValueError\('boom'\)\nmember 0 \(@a\) stopped at .* channel 7",
        ),
        (([boom], [0]), r"member 0 \(@a\) failed: .*\nmember 1 \(@b\) stopped at a loop"),
    ]:
        with pytest.raises(HloError, match=message):
            run(group, *answers)
        works()
    with pytest.raises(HloError, match=r"member 1 \(@b\) failed: argument 0 must be"):
        group([X], [X[0]], from_host=lambda *_: 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt if 0 in group.members else HloError, match="channel 7"):
        run(group, [control_c], [1])
    works()


if __name__ == "__main__":
    check_all(xdsl_hlo.compile_group(TEXTS, mpi=True))
    with pytest.raises(HloError, match="@b does not fit"):
        xdsl_hlo.compile_group(TEXTS, memory_limit=[None, 100], mpi=True)
    print("all stopped")
