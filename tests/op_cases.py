"""Many small cases of an op in one module, run under every engine.

A family of cases is a function that adds them to a `Cases`. HLO_SEEDS=100 runs each on more seeds.
"""

import os

import ml_dtypes
import numpy as np
import pytest
from helpers import run_xla
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.compare import mismatch
from xdsl_hlo.evaluator.elements import rounded
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes.expand.expand import Expand
from xdsl_hlo.passes.expand.formulas import Formulas

ALL = [element for element in hlo.ELEMENTS.values() if element is not hlo.TOKEN]
# XLA computes on these, and not only stores and converts them.
USUAL = [element for element in ALL if element.bits != 4 and not element.name.startswith("f8")]
REAL = [element for element in USUAL if element.kind not in ("pred", "complex")]
INTEGERS = [element for element in USUAL if element.is_integer]
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 17]


class Cases(Formulas):
    """Builds a module whose parameters have known values, and whose results are the cases."""

    def __init__(self, seed):
        entry = hlo.ComputationOp.make("main")
        super().__init__(hlo.HloModuleOp.make("cases", [entry]), entry)
        self.random = np.random.default_rng(seed)
        self.arguments, self.results = [], []

    def choice(self, options):
        return options[self.random.integers(len(options))]

    def between(self, low, high):
        """An integer, with both bounds included."""
        return int(self.random.integers(low, high + 1))

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def shuffled(self, items):
        items = list(items)
        return [items[i] for i in self.random.permutation(len(items))]

    def subset(self, items):
        return [item for item in items if self.chance()]

    def dims(self, low=0, high=3, sizes=SIZES):
        """Between `low` and `high` sizes, of which one in thirty is zero."""
        return [0 if self.chance(0.03) else self.choice(sizes) for _ in range(self.between(low, high))]

    def given(self, values, element=None):
        """A parameter with these values."""
        with np.errstate(all="ignore"):
            array = np.array(rounded(np.asarray(values), element) if element else values)
        self.arguments.append(array)
        return self.parameter(len(self.arguments) - 1, hlo.Shape(hlo.element_of(array.dtype), array.shape))

    def normal(self, element, dims):
        values = self.random.standard_normal(dims)
        return values + 1j * self.random.standard_normal(dims) if element.kind == "complex" else values

    def array(self, element, dims):
        """A parameter with ordinary values: small integers, or standard normal ones."""
        if element.kind in ("float", "complex"):
            return self.given(self.normal(element, dims), element)
        return self.given(
            self.random.integers(*{"pred": (0, 2), "signed": (-7, 8)}.get(element.kind, (0, 16)), dims),
            element,
        )

    def ties(self, element, dims):
        """A parameter with few distinct values, on which sums are exact."""
        return self.given(self.random.integers(0, 4, dims), element)

    def scalar_computation(self, elements, build):
        """The name of a new computation. `build` takes a builder and the parameters."""
        inner = self.nested("scalar")
        return inner.define(build(inner, *(inner.parameter(i, hlo.Shape(x)) for i, x in enumerate(elements))))

    def case(self, op, xla=True, **tolerance):
        """Have the engines agree on `op`. Without `xla`, XLA is known to differ or leaves the result open."""
        self.results += [(leaf, op, xla, tolerance) for leaf in self.unpack(op)]

    def check(self):
        # XLA does not see the cases that it is left out of, since it may refuse them.
        for_xla = [result for result in self.results if result[2]]
        if for_xla:
            text = write(self._module_of(for_xla))
            self._compare("XLA", run_xla(text, *self.arguments), for_xla)
        expanded = self._module_of(self.results)
        Expand().apply(Context(), expanded)
        expanded.verify()
        self._compare("hlo-expand", evaluate(hlo.only_module(expanded), *self.arguments), self.results)
        executable = xdsl_hlo.compile(self._module_of(self.results))
        self._compare("the compiled code", executable(*self.arguments), self.results)

    def _module_of(self, results):
        self.finish(self.tuple([leaf for leaf, *_ in results]))
        module = self.module.clone()
        for op in reversed(module.entry.instructions):
            if not op.result.uses and not isinstance(op, hlo.ParameterOp):
                hlo.erase(op)
        return ModuleOp([module])

    def _compare(self, engine, values, results):
        wanted = evaluate(hlo.only_module(self._module_of(results)), *self.arguments)
        failures = [
            f"{op.opcode()}{[x.any_shape for x in op.inputs]} {dict(op.meaning())}: {why}"
            for got, want, (_, op, _, tolerance) in zip(values, wanted, results, strict=True)
            if (why := mismatch(got, want, **tolerance))
        ]
        assert not failures, f"{engine} and the evaluator differ:\n" + "\n".join(failures)


def family(add_cases):
    """Make a test of a function that adds cases."""

    @pytest.mark.parametrize("seed", range(int(os.environ.get("HLO_SEEDS", "1"))))
    def test(seed):
        cases = Cases([seed, *add_cases.__name__.encode()])
        add_cases(cases)
        cases.check()

    test.add_cases = add_cases
    return test


def edge_values(element):
    """The values of a real type at which ops go wrong."""
    if element is hlo.PRED:
        return np.array([False, True])
    if element.is_integer:
        limits = ml_dtypes.iinfo(element.dtype)
        values = [
            0,
            1,
            2,
            3,
            7,
            -1,
            -2,
            -7,
            element.bits - 1,
            element.bits,
            element.bits + 1,
            limits.min,
            limits.max,
        ]
        return rounded(np.array([int(value) % 2**64 for value in values], np.uint64), element)
    largest = float(ml_dtypes.finfo(element.dtype).max)
    values = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, 3, -7, 100, largest, -largest, np.inf, -np.inf, np.nan]
    return rounded(np.array(values), element)
