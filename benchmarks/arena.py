"""How much of each workload's arena is lost to fragmentation.

python benchmarks/arena.py [NAME...] [--shrink N]
"""

import argparse

import jax
from workloads import WORKLOADS

import xdsl_hlo
from xdsl_hlo.analysis.footprint import live_peak
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shrink", type=float, help="limit the temporaries to their size over this")
    options = parser.parse_args()
    print(f"{'':20}{'live bytes':>12}{'arena':>12}{'lost':>8}")
    for name in options.names or WORKLOADS:
        function, arguments = WORKLOADS[name]()
        text = jax.jit(function, keep_unused=True).lower(*arguments).compiler_ir("hlo").as_hlo_text(True)
        executable = xdsl_hlo.compile(text)
        if options.shrink:
            memory = executable.memory
            limit = memory.peak_bytes - memory.temp_bytes + int(memory.temp_bytes / options.shrink)
            executable = xdsl_hlo.compile(text, memory_limit=limit)
        verify_buffers(executable.module)
        live, arena = live_peak(executable.module), executable.memory.temp_bytes
        print(f"{name:20}{live:12}{arena:12}{(arena - live) / max(1, live):8.1%}", flush=True)


if __name__ == "__main__":
    main()
