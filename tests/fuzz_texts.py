"""Mutated texts for tests/fuzz.py, and what it asks of them."""

import contextlib
import functools
import itertools
import random
import re
import signal
from typing import NamedTuple

from fuzz_cases import CUSTOM_CALLS, Case, evaluated, observed, random_case
from fuzz_checks import assert_same, everything_is_large, planned, random_target
from guards import call_guarded
from helpers import arguments_for, parse
from test_formats import check_mutation, fuzzing_seeds, mutated

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write

# This many texts in a row are made from one random module.
PER_MODULE, MOST_LINES = 200, 45
MOST_ELEMENTS = 10**6
PLAN = re.compile(rb"(?:slots?|scratch|_bytes|threads) = (?:\d+|\[\[.*?\]\])|target = \[\[.*?\]\]")
SPACES = [b"arena", b"output", b"argument", b"private", b"partial", b"none", b"constant"]

WORDS = [
    (rb"(?<=hlo\.)\w+(?= \")|(?<= )[a-z-]+(?=\()", []),
    (rb"%[\w.-]+(?=[,)])", []),
    (rb"(?<![a-wyz])(?:pred|[sufc]\d+|bf16)(?=[\[>])", [name.encode() for name in hlo.ELEMENTS]),
    (rb"(?:(?<=[\[,<:])|(?<=\dx))\d+(?=[\],x])", [b"0", b"1", b"2", b"31", b"65", b"300"]),
]


class Text(NamedTuple):
    content: bytes
    case: Case | None = None  # if only its plan was edited, so that the results must be the same


def with_other_number(text, rng):
    if not (numbers := list(re.finditer(rb"(?<![\w.%])\d+|(?<=\dx)\d+", text))):
        return text
    found, other = rng.choice(numbers), int(rng.choice(numbers)[0])
    n = int(found[0])
    new = rng.choice([n + 1, n - 1, n + 64, n - 64, 2 * n, n // 2, 0, other, other, 2**31, 2**63 - 1, 2**64])
    return b"%s%d%s" % (text[: found.start()], new, text[found.end() :])


def with_other_word(text, rng):
    """An opcode or an operand becomes another. An element type or a size changes wherever it stands."""
    pattern, others = rng.choice(WORDS)
    if not (words := list(re.finditer(pattern, text))):
        return text
    found, new = rng.choice(words), rng.choice(others or [word[0] for word in words])
    if others:
        return re.sub(pattern, lambda word: new if word[0] == found[0] else word[0], text)
    return text[: found.start()] + new + text[found.end() :]


def with_other_plan(text, rng):
    """Two instructions change places in the schedule, or an offset, a size or a memory space changes."""
    if rng.random() < 0.25:
        found = re.search(rb"schedule = .*", text)
        parts = re.split(rb'("[^"]*")', found[0])
        i, j = (rng.randrange(1, len(parts), 2) for _ in range(2))
        parts[i], parts[j] = parts[j], parts[i]
        new = b"".join(parts)
    elif found := rng.choice(list(PLAN.finditer(text))):
        other_space = re.sub(b"|".join(SPACES), rng.choice(SPACES), found[0], count=1)
        new = other_space if rng.random() < 0.2 else with_other_number(found[0], rng)
    return text[: found.start()] + new + text[found.end() :]


@functools.lru_cache(maxsize=4)
def _texts_of(seed):
    """A case, and its texts in both formats: as it was made, and with fusions, a schedule and buffers."""
    for case in map(random_case, itertools.count(seed * PER_MODULE)):
        if case.text.count("\n") <= MOST_LINES:
            random_target(random.Random(seed)).write(module := parse(case.text))
            with everything_is_large(seed):
                plan = planned(module)
            texts = [text.encode() for text in (case.text, write(module), write(plan), str(plan))]
            if texts[-1].count(b"\n") <= 2 * MOST_LINES:
                return case, texts


_fixed_texts = functools.cache(fuzzing_seeds)


def random_text(seed):
    rng, (case, texts) = random.Random(seed), _texts_of(seed // PER_MODULE)
    match rng.choices(["fixed", "anything", "word", "number", "plan"], [4, 12, 1.5, 1.5, 1]):
        case ["fixed"]:
            return Text(mutated(rng.choice(_fixed_texts()), rng))
        case ["word"]:
            return Text(with_other_word(rng.choice(texts), rng))
        case ["anything"]:
            return Text(mutated(rng.choice(texts), rng))
        case ["number"]:
            return Text(with_other_number(rng.choice(texts), rng))
    return Text(with_other_plan(texts[-1], rng), case)


@contextlib.contextmanager
def _at_most(seconds):
    """A mutated loop may never end. It has to stop for a signal, as it does for Ctrl-C."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    with contextlib.suppress(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def check_text(text):
    """Any bytes give a module or an HloError. A module is refused, or runs within its own memory."""
    yield "reading"
    if (read := check_mutation(text.content)) is None:
        return
    yield "compiling"
    try:
        module = hlo.only_module(read)
        if module.arena_bytes is None:
            executable = xdsl_hlo.compile(module, custom_calls=CUSTOM_CALLS)
        else:
            executable = xdsl_hlo.Executable(module, CUSTOM_CALLS)
    except hlo.HloError:
        return
    ops = [op for computation in module.all_computations() for op in computation.instructions]
    if executable.memory.peak_bytes > 16 * MOST_ELEMENTS or any(
        leaf.size > MOST_ELEMENTS for op in ops for leaf in op.any_shape.leaves
    ):
        return
    if case := text.case:
        yield "running an edited plan"
        wanted = evaluated(module, case.arguments)
        assert_same(observed(call_guarded, executable, *case.arguments), wanted, case)
    elif all(isinstance(x.any_shape, hlo.Shape) for x in module.entry.parameters):
        yield "running"
        with contextlib.suppress(hlo.HloError), _at_most(0.5):
            call_guarded(executable, *arguments_for(module))
