"""What the tests share: parsing, running under each engine, and comparing results."""

import functools

import numpy as np
import pytest
from xdsl.context import Context

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import flatten, unflatten
from xdsl_hlo.evaluator.compare import mismatch, random_arguments
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.formats.reader import read


def parse(text):
    """The `hlo.module` of some text."""
    return hlo.only_module(read(text))


def arguments_for(module, seed=0):
    return random_arguments([parameter.any_shape for parameter in module.entry.parameters], seed)


def assert_close(got, want, **tolerance):
    """Compare nested results by the project's tolerance table. The options are those of `mismatch`."""
    why = mismatch(got, want, **tolerance)
    assert why is None, why


def hlo_of(function, *arguments, optimized=False):
    """The HLO text of a JAX function: as traced, or after XLA's own passes."""
    import jax

    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    return lowered.compile().as_text() if optimized else lowered.as_text("hlo")


def run_xla(text, *arrays, shape=None, without=""):
    """Run HLO text under XLA. The parameters must be arrays.

    `shape` is the result's, if it is known. `without` names passes of XLA to skip.
    """
    import jax

    with jax.enable_x64():
        results = _compile_with_xla(text, without).execute([jax.device_put(np.asarray(x)) for x in arrays])
        return unflatten(shape or parse(text).entry.root.any_shape, [np.array(x) for x in results])


@functools.lru_cache(maxsize=8)
def _compile_with_xla(text, without=""):
    import jax
    from jaxlib import _hlo, _jax

    device = jax.devices("cpu")[0]
    proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    stablehlo = _jax.mlir.hlo_to_stablehlo(proto)
    options = _jax.CompileOptions()
    debug = options.executable_build_options.debug_options
    debug.xla_backend_optimization_level = 0  # to compile sooner
    debug.xla_disable_hlo_passes = without
    return device.client.compile_and_load(stablehlo, _jax.DeviceList((device,)), options)


def check_pass(text, pass_, *arrays, **tolerance):
    """Run a pass or a list of them, check that the module verifies and means the same, and return it.

    Without arrays, the arguments are random.
    """
    module = parse(text)
    arrays = arrays or arguments_for(module)
    want = evaluate(module, *arrays)
    for each in pass_ if isinstance(pass_, list | tuple) else [pass_]:
        each.apply(Context(), module.parent_op())
        module.parent_op().verify()
    assert_close(evaluate(module, *arrays), want, **tolerance)
    return module


def check_compiled(text, *arrays, scale=1, **options):
    """Compile with these options, check the results against the evaluator, and return the executable.

    Without arrays, the arguments are random.
    """
    module = parse(text)
    arrays = arrays or arguments_for(module)
    before = [leaf.tobytes() for leaf in flatten(tuple(arrays)) if isinstance(leaf, np.ndarray)]
    executable = xdsl_hlo.compile(text, **options)
    assert_close(executable(*arrays), evaluate(module, *arrays), scale=scale)
    after = [leaf.tobytes() for leaf in flatten(tuple(arrays)) if isinstance(leaf, np.ndarray)]
    assert before == after, "the call changed its arguments"
    return executable


def skip_without_a_gpu():
    from xdsl_hlo.runtime.cuda.driver import first_gpu

    try:
        first_gpu()
    except hlo.HloError as error:
        pytest.skip(str(error))
