"""Differential testing on random modules, and the readers on mutated text.

    python tests/fuzz.py --modules 20000 --texts 100000 --seed 1000000

Cases are numbered from the seed on, and a case depends on its number alone. They run in a child
process, so a crash or a hang costs one case. A failing module is shrunk and printed.
"""

import argparse
import collections
import faulthandler
import functools
import multiprocessing
import random
import signal
import sys
import time
import traceback
from typing import NamedTuple

import numpy as np
from fuzz_cases import random_case, shrunk
from fuzz_checks import XLA_RUNS, check_module, check_text
from helpers import parse
from test_formats import fuzzing_seeds, mutated

from xdsl_hlo.formats.writer import write


class Failure(NamedTuple):
    stage: str
    kind: str  # an exception's class, a signal, or "hang"
    details: str = ""


def _serve(pipe):
    faulthandler.enable()
    pipe.send(None)
    while True:
        check, case = pipe.recv()
        try:
            for stage in check(case):
                pipe.send(stage)
            pipe.send(None)
        except Exception as error:
            pipe.send((type(error).__name__, traceback.format_exc(-4)))


class Child:
    """Runs checks, and starts again after one has ended it."""

    def __init__(self, patience=120):
        self.patience, self.process = patience, None
        self.stages = collections.Counter()

    def failure(self, check, case):
        if self.process is None:
            self._start()
        self.pipe.send((check, case))
        stage = "starting"
        try:
            while self.pipe.poll(self.patience):
                if not isinstance(message := self.pipe.recv(), str):
                    return message and Failure(stage, *message)
                stage = message
                self.stages[stage] += 1
            kind = "hang"
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            kind = signal.Signals(-code).name if code < 0 else f"exit {code}"
        self.close()
        return Failure(stage, kind)

    def _start(self):
        context = multiprocessing.get_context("spawn")  # XLA's threads do not survive a fork
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


@functools.cache
def _texts_of(seed):
    text = random_case(seed).text
    return [text.encode(), write(parse(text)).encode()]


_fixed_texts = functools.cache(fuzzing_seeds)


def random_text(seed):
    rng = random.Random(seed)
    return mutated(rng.choice(_fixed_texts() if rng.random() < 0.3 else _texts_of(seed // 50)), rng)


def try_module(child, seed, shrink_seconds):
    """A report of the failure, or None."""
    case = random_case(seed)
    if (failure := child.failure(check_module, case)) is None or failure.stage == XLA_RUNS:
        return None
    deadline, counts = time.monotonic() + shrink_seconds, child.stages.copy()

    def still_fails(smaller):
        nonlocal failure
        if time.monotonic() > deadline:
            return False
        other = child.failure(check_module, smaller)
        if same := other is not None and other[:2] == failure[:2]:
            failure = other
        return same

    case, child.stages = shrunk(case, still_fails), counts
    with np.printoptions(threshold=40):
        return f"module {seed}: {_describe(failure)}\n{write(parse(case.text))}\narguments: {case.arguments}"


def try_text(child, seed):
    text = random_text(seed)
    failure = child.failure(check_text, text)
    return failure and f"text {seed}: {_describe(failure)}\n{text.decode(errors='backslashreplace')}"


def _describe(failure):
    return f"{failure.kind} in the stage '{failure.stage}'\n{failure.details}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--modules", type=int, default=0, help="how many random modules")
    parser.add_argument("--texts", type=int, default=0, help="how many mutated texts")
    parser.add_argument("--seed", type=int, default=0, help="the first case's number")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to spend on shrinking a failure")
    parser.add_argument(
        "--seconds", type=float, default=float("inf"), help="stop each kind of case after this long"
    )
    options, child, failures = parser.parse_args(arguments), Child(), 0
    try:
        for what, count, attempt in (
            ("modules", options.modules, functools.partial(try_module, shrink_seconds=options.shrink)),
            ("texts", options.texts, try_text),
        ):
            done, deadline = 0, time.monotonic() + options.seconds
            while done < count and time.monotonic() < deadline:
                if report := attempt(child, options.seed + done):
                    failures += 1
                    print(report, end="\n\n", flush=True)
                done += 1
            print(f"{done} {what}; stages reached: {dict(sorted(child.stages.items()))}", flush=True)
            child.stages.clear()
    finally:
        child.close()
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
