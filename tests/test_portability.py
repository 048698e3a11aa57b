"""What we emit compiles for other machines, without calls into libm or the compiler's runtime."""

import re

import pytest
from lanes import Loops, emit_kernel
from llvmlite import binding, ir
from test_prefix import prefix_module
from test_scalar import add_loop, conversion_cases, plain_cases, program
from test_sort import BY_DIFFERENCE, as_in_jax, sort_module, topk_module

from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.cpu.prefix import emit_prefix
from xdsl_hlo.lowering.cpu.sort import emit_sort, emit_topk
from xdsl_hlo.lowering.cpu.threads import emit_pool
from xdsl_hlo.runtime.native import optimize

MACHINES = {
    "avx2": ("x86_64-unknown-linux-gnu", "haswell", Target(2, 32, 16)),
    "neon": ("aarch64-unknown-linux-gnu", "neoverse-n1", Target(2, 16, 32)),
    "ptx": ("nvptx64-nvidia-cuda", "sm_80", Target(1, 4)),
}


def undefined_symbols(module, name):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple, cpu, _ = MACHINES[name]
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu, codemodel="small")
    parsed = binding.parse_assembly(str(module))
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    optimize(parsed, machine)
    text = machine.emit_assembly(parsed)
    called = re.findall(r"^\s*(?:callq|jmp|bl|b)\s+([A-Za-z_][\w.]*)", text, re.MULTILINE)
    external = re.findall(r"^\.extern \.func.*?(\w+)$", text, re.MULTILINE)
    return set(called + external) - set(module.globals.keys() - declared(module))


def declared(module):
    return {function.name for function in module.functions if function.is_declaration}


def module_for(name):
    module = ir.Module()
    module.triple = MACHINES[name][0]
    return module


@pytest.mark.parametrize("name", MACHINES)
def test_scalar_semantics(name):
    triple, _, target = MACHINES[name]
    cases = [case for element in (hlo.F32, hlo.F64, hlo.S64, hlo.U8) for case in plain_cases(element)]
    cases += [case for case in plain_cases(hlo.C128) if case[0] in ("divide", "power", "select")]
    cases += [case for case in plain_cases(hlo.F16) if case[0] in ("add", "floor", "remainder", "sqrt")]
    cases += [case for element in (hlo.F64, hlo.F16, hlo.U64) for case in conversion_cases(element)]
    loops = Loops(triple)
    for case in cases:
        op = program(*case).entry.root
        add_loop(loops, op, target.lanes(op.inputs[-1].shape.element) if name != "ptx" else 1)
    assert undefined_symbols(loops.module, name) <= {"memset"}  # from loops that store a constant


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_kernels(name):
    module = module_for(name)
    for emit_op, case in [
        (emit_sort, sort_module((4, 99), [hlo.F32], as_in_jax(hlo.F32))),
        (emit_sort, sort_module((4, 99), [hlo.F32], BY_DIFFERENCE)),
        (emit_topk, topk_module((4, 999), hlo.F32, 3)),
        (emit_prefix, prefix_module(hlo.Shape(hlo.F32, (4, 99)), 1)),
    ]:
        emit_kernel(module, emit_op, case.entry.root, MACHINES[name][2])
    assert undefined_symbols(module, name) <= {"memcpy", "memset"}


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_thread_pool(name):
    module = module_for(name)
    emit_pool(module)
    others = {symbol for symbol in undefined_symbols(module, name) if not symbol.startswith("pthread_")}
    assert others == {"clock_gettime", "sched_yield", "sigfillset", "sigdelset"}
