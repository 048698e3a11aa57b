"""Random programs through the whole pipeline, on made-up machines and with arbitrary tilings.

FUZZ_SEEDS=1000:5000 runs more of them, and tests/fuzz.py asks more of each.
"""

import os
import random

import pytest
import random_graphs
from fuzz_cases import LENGTHS
from fuzz_checks import everything_is_large
from helpers import assert_close, check_pass
from random_graphs import MAKERS, random_module
from random_layers import random_network

import xdsl_hlo
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.passes.simplify.pipeline import Simplify
from xdsl_hlo.passes.tiling import tile

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:20").split(":")))


@pytest.fixture(params=["algebra", "layers"])
def program(request, seed, monkeypatch):
    """Everything counts as large, every kernel is shared among threads, and tile sizes are random."""
    rng = random.Random(seed)
    monkeypatch.setattr(random_graphs.Generator, "most_elements", 3000)
    if request.param == "layers":
        module, arguments = random_network(seed)
    else:
        module, arguments = random_module(seed, [*MAKERS, "dot", "loop"], 14, LENGTHS)
    Target(rng.randint(1, 3), rng.choice([16, 32, 64]), 16, rng.choice([16, 256, 2048, 2**20])).write(module)
    with everything_is_large(seed):
        yield module, arguments


@pytest.mark.parametrize("seed", SEEDS)
def test_tiling_keeps_the_meaning(seed, program):
    module, arguments = program
    check_pass(str(module), [Simplify(), tile.Tile(recompute=seed % 2 == 0)], *arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_code_matches_the_evaluator(seed, program):
    module, arguments = program
    executable = xdsl_hlo.compile(module)
    executable.module.verify()
    verify_buffers(executable.module)
    assert_close(executable(*arguments), xdsl_hlo.evaluate(module, *arguments))
