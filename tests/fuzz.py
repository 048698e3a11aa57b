"""Differential testing on random modules, and the readers on mutated text.

    python tests/fuzz.py --modules 20000 --texts 100000 --seed 1000000

Cases are numbered from the seed on, and a case depends on its number alone. They run in child
processes, so a crash or a hang costs one case. A failing module is shrunk and printed.
"""

import argparse
import collections
import faulthandler
import gc
import itertools
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from fuzz_cases import random_case, shrunk
from fuzz_checks import XLA_RUNS, check_module
from fuzz_texts import PER_MODULE, check_text, random_text
from helpers import parse

from xdsl_hlo.formats.writer import write


class Failure(NamedTuple):
    stage: str
    kind: str  # an exception's class, a signal, or "hang"
    details: str = ""

    def __str__(self):
        return f"{self.kind} in the stage '{self.stage}'\n{self.details}"


def _serve(pipe):
    faulthandler.enable()
    gc.freeze()
    gc.set_threshold(200_000)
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

    def failure(self, check, case, stages=None):
        """What went wrong, or None. The counter `stages` gets those that were reached."""
        if self.process is None:
            self._start()
        self.pipe.send((check, case))
        stage = "starting"
        try:
            while self.pipe.poll(self.patience):
                if not isinstance(message := self.pipe.recv(), str):
                    return message and Failure(stage, *message)
                stage = message
                if stages is not None:
                    stages[stage] += 1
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


def check_numbered(numbered):
    """The child makes its own cases, so that several can do so at once."""
    make, check, seed = numbered
    yield "generating"
    yield from check(make(seed))


def module_report(child, seed, failure, shrink_seconds):
    deadline = time.monotonic() + shrink_seconds

    def still_fails(smaller):
        nonlocal failure
        if time.monotonic() > deadline:
            return False
        other = child.failure(check_module, smaller)
        if same := other is not None and other[:2] == failure[:2]:
            failure = other
        return same

    case = shrunk(random_case(seed), still_fails)
    with np.printoptions(threshold=40):
        return f"{failure}\n{write(parse(case.text))}\narguments: {case.arguments}"


def text_report(child, seed, failure):
    return f"{failure}\n{random_text(seed).content.decode(errors='backslashreplace')}"


class Kind(NamedTuple):
    name: str
    make: Callable
    check: Callable
    report: Callable


def run(kind, seeds, children, seconds):
    """Share the seeds among the children. Prints each failure and a summary, and counts the failures."""
    size = max(1, min(PER_MODULE, len(seeds) // 100))
    batches = iter([seeds[start : start + size] for start in range(0, len(seeds), size)])
    deadline, reporting, failed = time.monotonic() + seconds, threading.Lock(), []

    def work(child):
        stages = collections.Counter()
        for seed in itertools.chain.from_iterable(batches):
            if time.monotonic() > deadline:
                break
            if (seed - seeds.start) % max(1000, len(seeds) // 20) == 999:
                print(f"{time.strftime('%X')}: at {kind.name} {seed}, {len(failed)} failures", flush=True)
            failure = child.failure(check_numbered, (kind.make, kind.check, seed), stages)
            if failure and failure.stage == XLA_RUNS:
                stages["XLA fails"] += 1
                print(f"XLA fails on {kind.name} {seed}: {failure.kind}", flush=True)
            elif failure:
                failed.append(seed)
                with reporting:  # the generators are not made for threads
                    report = failure if failure.stage == "generating" else kind.report(child, seed, failure)
                    print(f"{kind.name} {seed}: {report}\n", flush=True)
        return stages

    with ThreadPoolExecutor(len(children)) as pool:
        stages = sum(pool.map(work, children), collections.Counter())
    print(f"{stages['generating']} {kind.name}s; stages reached: {dict(sorted(stages.items()))}", flush=True)
    return len(failed)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--modules", type=int, default=0, help="how many random modules")
    parser.add_argument("--texts", type=int, default=0, help="how many mutated texts")
    parser.add_argument("--seed", type=int, default=0, help="the first case's number")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many cases run at once")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to spend on shrinking a failure")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="stop each kind of case after this long"
    )
    options, failures = parser.parse_args(arguments), 0
    children = [Child() for _ in range(options.jobs)]
    modules = Kind("module", random_case, check_module, partial(module_report, shrink_seconds=options.shrink))
    texts = Kind("text", random_text, check_text, text_report)
    try:
        for kind, count in ((modules, options.modules), (texts, options.texts)):
            failures += run(kind, range(options.seed, options.seed + count), children, options.seconds)
    finally:
        for child in children:
            child.close()
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
