"""Random cases for tests/fuzz.py, drawn from all the generators, and smaller versions of a case."""

import functools
import importlib
import itertools
import random
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from helpers import arguments_for, parse
from memory_programs import random_program
from op_cases import Cases
from random_graphs import MAKERS, MOVES, TRANSPOSES, Generator, random_module
from random_layers import random_network
from random_training import random_training_step

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.formats.shape_text import layout_text
from xdsl_hlo.passes.simplify.dce import Dce

LENGTHS = (1, 2, 3, 4, 6, 8, 12, 17, 33)

_SEEN = []


def _record(x):
    _SEEN.append(x)
    return x + np.float32(len(_SEEN) % 3)


CUSTOM_CALLS = {"mirror": lambda x: x[::-1], "record": _record}


def observed(run, *arguments, **options):
    """The results of a run, and last the values that its side effects saw, in order."""
    _SEEN.clear()
    infeed = (np.full((16, 16), n % 7 / 8, np.float32) for n in itertools.count())
    return *run(*arguments, infeed=infeed, outfeed=_SEEN.append, **options), tuple(_SEEN)


def evaluated(module, arguments):
    return observed(evaluate, module, *arguments, custom_calls=CUSTOM_CALLS)


class Case(NamedTuple):
    seed: int  # also decides the passes and the options
    text: str  # in the dialect; the root is a flat tuple
    arguments: list
    tolerances: list  # for each result, the options of `mismatch`
    xla: bool  # whether XLA should give the same results


@functools.cache
def families():
    files = [
        importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("test_ops_*.py"))
    ]
    return [test.add_cases for file in files for test in vars(file).values() if hasattr(test, "add_cases")]


def from_a_family(seed, rng):
    cases = Cases(seed)
    rng.choice(families())(cases)
    chosen = rng.sample(cases.results, min(4, len(cases.results)))
    cases.finish([leaf for leaf, *_ in chosen])
    return cases.module, cases.arguments, [each[3] for each in chosen], all(each[2] for each in chosen)


def from_algebra(seed, rng):
    lengths, most = rng.choice([((1, 2, 3, 4), 300), (LENGTHS, 3000)])
    with mock.patch.object(Generator, "most_elements", most):
        module, arguments = random_module(seed, rng.choice([MAKERS, MAKERS, TRANSPOSES]), 14, lengths)
    return module, arguments, [{}] * len(module.entry.root.inputs), True


def from_moves(seed, rng):
    with mock.patch.object(Generator, "most_elements", 3000):
        module, arguments = random_module(seed, MOVES, 12, LENGTHS)
    # XLA packs 4-bit integers, and has no kernels for some moves of them.
    has_nibbles = any(
        leaf.element.bits == 4
        for op in module.walk()
        if isinstance(op, hlo.Instruction)
        for leaf in op.any_shape.leaves
    )
    return module, arguments, [{"scale": 0}] * len(module.entry.root.inputs), not has_nibbles


def from_layers(seed, rng):
    element, long = rng.choice([hlo.S32, hlo.S32, hlo.S64, hlo.F32, hlo.F32, hlo.F64]), rng.random() < 0.25
    module, arguments = random_network(seed, rng.randint(3, 7 if long else 10), element, long)
    return module, arguments, [{"scale": 0}] * len(module.entry.root.inputs), True


def from_buffers(seed, rng):
    effects = rng.random() < 0.3
    module = random_program(seed, rng.randint(2, 6), effects=effects)
    return module, arguments_for(module, seed), [{"scale": 100}] * len(module.entry.root.inputs), not effects


def from_jax(seed, rng):
    module, arguments = random_training_step(seed)
    return module, arguments, [{"scale": 100}] * len(module.entry.root.inputs), True


SOURCES = {from_a_family: 11, from_algebra: 9, from_moves: 6, from_layers: 6, from_buffers: 3, from_jax: 1}


def random_case(seed):
    rng = random.Random(f"case {seed}")
    (source,) = rng.choices(list(SOURCES), SOURCES.values())
    for_xla = rng.random() < 0.4
    with mock.patch.object(Generator, "odd_inits", not for_xla):
        module, arguments, tolerances, xla = source(seed, rng)
    results = list(zip(module.entry.root.inputs, tolerances))
    results += rng.sample(results, min(len(results), rng.choice([0, 0, 1, 2])))
    values = dict(zip(module.entry.parameters, arguments))
    arguments = _keep(module, [op for op, _ in results], values)
    _donate_some(module, rng)
    _scramble_layouts(module, rng)
    return Case(seed, str(module), arguments, [tolerance for _, tolerance in results], xla and for_xla)


def _keep(module, results, values):
    """Leave only what these results need, and give the values of the parameters that remain."""
    module.aliases = None
    hlo.Builder(module, module.entry).finish(results)
    Dce().run(module)
    for parameter in [parameter for parameter in values if not parameter.result.uses]:
        hlo.erase(parameter)
        del values[parameter]
    for number, parameter in enumerate(values):
        parameter.set(number=number)
    return [np.asarray(value) for value in values.values()]


def _donate_some(module, rng):
    free, aliases = list(module.entry.parameters), []
    for output, result in enumerate(module.entry.root.inputs):
        if (alike := [x for x in free if x.shape == result.shape]) and rng.random() < 0.4:
            free.remove(parameter := rng.choice(alike))
            aliases.append(((output,), parameter.number.data, (), False))
    module.aliases = hlo.AliasesAttr(tuple(aliases)) if aliases else None


def _scramble_layouts(module, rng):
    """Layouts are only notes, except to a bitcast."""
    if rng.random() < 0.7 or any(op.opcode() == "bitcast" for op in module.entry.instructions):
        return
    for op in module.entry.instructions:
        if isinstance(op.any_shape, hlo.Shape) and op.shape.rank > 1 and rng.random() < 0.5:
            op.set(layouts=[layout_text(rng.sample(range(op.shape.rank), op.shape.rank))])


def shrunk(case, still_fails):
    """A case that fails as this one does, and in which no single step below keeps the failure."""
    while smaller := next((each for each in _smaller_cases(case) if still_fails(each)), None):
        case = smaller
    return case


def _smaller_cases(case):
    """Fewer results, an earlier value as the result, a value given and not computed, or a step skipped."""
    module = parse(case.text)
    results = [op.id for op in module.entry.root.inputs]
    arrays = [op.id for op in module.entry.instructions if _is_computed_array(op)]
    pairs = list(zip(results, case.tolerances))
    if len(pairs) > 1:
        yield from (_edited(case, [pair]) for pair in pairs)
        yield from (_edited(case, pairs[:i] + pairs[i + 1 :]) for i in range(len(pairs)) if len(pairs) > 2)
    elif pairs:
        yield from (_edited(case, [(name, pairs[0][1])]) for name in arrays if name not in results)
    yield from (_edited(case, pairs, given=name) for name in reversed(arrays) if name not in results)
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        # Scalars stay, because they count the trips of loops.
        for op in filter(_is_computed_array, computation.instructions):
            if op.shape.dims and op.id not in results and op.shape in [x.any_shape for x in op.inputs]:
                yield _edited(case, pairs, skipped=(computation.id, op.id))


def _is_computed_array(op):
    return isinstance(op.any_shape, hlo.Shape) and op.inputs and op.shape.element is not hlo.TOKEN


def _edited(case, results, given=None, skipped=None):
    module = parse(case.text)
    b, named = hlo.Builder(module, module.entry), {op.id: op for op in module.entry.instructions}
    values = dict(zip(module.entry.parameters, case.arguments))
    numbers = {x.number.data: x for x in values}
    donated = (
        {module.entry.root.inputs[a[0][0]]: numbers[a[1]] for a in module.aliases.data}
        if module.aliases
        else {}
    )
    module.aliases = None
    if given:
        b.finish([named[given]])
        value, _ = evaluated(module, case.arguments)
        parameter = hlo.Builder.before(named[given]).parameter(len(values), named[given].shape)
        values[parameter] = value
        hlo.replace(named[given], parameter)
    if skipped:
        (op,) = (op for c in module.all_computations() for op in c.instructions if (c.id, op.id) == skipped)
        op.result.replace_all_uses_with(next(x for x in op.inputs if x.any_shape == op.shape).result)
    kept = [named[name] for name, _ in results]
    arguments = _keep(module, kept, values)
    aliases = [
        ((kept.index(y),), x.number.data, (), False) for y, x in donated.items() if y in kept and x in values
    ]
    module.aliases = hlo.AliasesAttr(tuple(aliases)) if aliases else None
    return case._replace(text=str(module), arguments=arguments, tolerances=[each for _, each in results])
