"""An all-reduce in a compiled group against a bare one: mpiexec -n 2 python benchmarks/all_reduce.py"""

import argparse
import statistics
import time

import numpy as np
from mpi4py import MPI

import xdsl_hlo
from xdsl_hlo.analysis.memory import format_bytes, parse_bytes

MODULE = """
HloModule all_reduce, replica_count={ranks}
sum {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}}
ENTRY main {{
  x = f32[{count}] parameter(0)
  ROOT total = f32[{count}] all-reduce(x), replica_groups={{}}, to_apply=sum
}}
"""


def seconds(function):
    """From a common start until the slowest rank is done."""
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    function()
    return MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=parse_bytes, default="64MiB")
    parser.add_argument("--repeat", type=int, default=20)
    options, world = parser.parse_args(), MPI.COMM_WORLD
    x = np.random.default_rng(world.rank).standard_normal(options.size // 4, np.float32)
    total = np.empty_like(x)
    group = xdsl_hlo.compile_group(MODULE.format(ranks=world.size, count=x.size), mpi=True)

    def bare():
        world.Allreduce(x, total)

    def compiled():
        return group(*[[x]] * world.size)[world.rank]

    bare()
    np.testing.assert_allclose(compiled(), total, atol=1e-5)
    # In turn, so that other load on the machine hits both alike.
    theirs, ours = zip(*[(seconds(bare), seconds(compiled)) for _ in range(options.repeat)])
    if world.rank == 0:
        print(f"{format_bytes(x.nbytes)} on {world.size} ranks")
        for pick in (min, statistics.median):
            a, b = pick(theirs), pick(ours)
            print(
                f"{pick.__name__:>6}: mpi4py {a * 1e3:.3f} ms, xdsl-hlo {b * 1e3:.3f} ms, ratio {b / a:.2f}"
            )


if __name__ == "__main__":
    main()
