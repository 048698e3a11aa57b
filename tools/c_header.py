"""The C header of a module that is compiled ahead of time."""

import re
from collections.abc import Iterator

from xdsl_hlo.analysis.memory import memory_of
from xdsl_hlo.analysis.slots import ALIGNMENT
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves
from xdsl_hlo.lowering.cpu.standalone import MISALIGNED_ARENA
from xdsl_hlo.lowering.machine import Processor

_LONGEST_NAME = 100

_TEMPLATE = """\
/* The module {module}, compiled by hlo-aot for {triple}, CPU {cpu}.
 * Link the object file of the same name, with -lm -pthread.
 */
#ifndef {NAME}_HLO_H
#define {NAME}_HLO_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The arena holds every temporary. Its size is a multiple of its alignment, and may be 0. */
#define {NAME}_ARENA_BYTES ((size_t){memory.temp_bytes})
#define {NAME}_ARENA_ALIGNMENT {alignment}
/* The arena, arguments, results and constants together, with aliased results computed in place. */
#define {NAME}_PEAK_BYTES ((size_t){memory.peak_bytes})
/* The most threads that a call uses, the caller's included. */
#define {NAME}_THREADS {threads}

#define {NAME}_ARGUMENT_COUNT {argument_count}
{arguments}
#define {NAME}_RESULT_COUNT {result_count}
{results}
/* The same sizes as lists, for initializing arrays. */
#define {NAME}_ARGUMENT_SIZES {argument_sizes}
#define {NAME}_RESULT_SIZES {result_sizes}

/* Runs the module and returns 0. If the arena is not aligned, it does nothing and returns {misaligned}.
 *
 * Arena     The caller owns it. It needs no initial contents and keeps nothing between calls.
 * Arrays    Every array is dense and ROW-MAJOR (C order), whatever layout the module's text shows,
 *           and aligned for its element type; {alignment} bytes is fastest. A pred takes a byte, 0 or 1,
 *           s4 and u4 take the low half of a byte, and a complex number is real, then imaginary.
 * Tuples    They are flattened, depth first: one pointer for each array, as listed above. The
 *           pointer of a token or an empty array is not used.
 * Aliasing  Arguments are only read. The arena and the results must overlap nothing else, except
 *           that a result marked "may be argument N" can be given that argument's own pointer, and
 *           then overwrites it. With another pointer, the argument is copied there first.
 * Threads   Calls may run at once, each with its own arena and results. If {NAME}_THREADS is above
 *           1, the first call starts workers, which sleep between calls and stay until the process
 *           ends, so do not unload this code. A call that finds them busy runs on its own thread,
 *           with the same results. A forked child starts its own.
 * Floats    Subnormals flush to zero during the call, and the caller's mode is restored.
 */
int {name}_run(void *arena, const void *const arguments[], void *const results[]);

#ifdef __cplusplus
}}
#endif

#endif
"""


def identifier(name: str) -> str:
    """A prefix for C names. Those that start with an underscore are reserved."""
    legal = re.sub(r"\W", "_", name, flags=re.ASCII)
    return legal if legal[:1].isalpha() else f"hlo_{legal}"


def _comment(name: str) -> str:
    """Without `*`, `?`, backslashes and line ends, nothing can close a comment or splice a line."""
    return re.sub(r"[^\w .,:/'\"\[\](){}<>=+-]", "_", name[:_LONGEST_NAME], flags=re.ASCII)


def _leaves(shape: hlo.AnyShape, path: str) -> Iterator[tuple[hlo.Shape, str]]:
    if isinstance(shape, hlo.Shape):
        yield shape, path
    else:
        for index, item in enumerate(shape.items):
            yield from _leaves(item, f"{path}[{index}]")


def _parameter_name(op: hlo.ParameterOp) -> str:
    """JAX leaves the argument's Python name in the metadata."""
    return _comment(dict(op.metadata.data if op.metadata else ()).get("op_name") or op.id)


def _sizes(prefix: str, leaves: list[tuple[hlo.Shape, str]]) -> str:
    return "".join(
        f"#define {prefix}_{number}_BYTES ((size_t){shape.bytes}) /* {shape} {note} */\n"
        for number, (shape, note) in enumerate(leaves)
    )


def header(module: hlo.HloModuleOp, name: str, processor: Processor, threads: int) -> str:
    """For a planned module whose symbols start with the identifier `name`."""
    arguments = [x for op in module.entry.parameters for x in _leaves(op.any_shape, _parameter_name(op))]
    results = list(_leaves(module.entry.root.any_shape, "result"))
    for leaf, source in aliased_leaves(module).items():
        results[leaf] = results[leaf][0], f"{results[leaf][1]}, may be argument {source}"
    return _TEMPLATE.format(
        module=_comment(module.id),
        triple=processor.triple,
        cpu=_comment(processor.cpu),
        name=name,
        NAME=name.upper(),
        memory=memory_of(module),
        alignment=ALIGNMENT,
        misaligned=MISALIGNED_ARENA,
        threads=threads,
        argument_count=len(arguments),
        arguments=_sizes(f"{name.upper()}_ARGUMENT", arguments),
        argument_sizes=" ".join(f"{shape.bytes}," for shape, _ in arguments),
        result_count=len(results),
        results=_sizes(f"{name.upper()}_RESULT", results),
        result_sizes=" ".join(f"{shape.bytes}," for shape, _ in results),
    )
