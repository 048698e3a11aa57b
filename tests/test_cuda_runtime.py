"""The target `cuda`, on a mock of the driver, and on a real GPU where there is one."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from helpers import arguments_for, assert_close, check_compiled, hlo_of, parse, skip_without_a_gpu
from jax import lax

import xdsl_hlo
from xdsl_hlo import HloError
from xdsl_hlo.runtime.cuda import dlpack, driver, library

mock_cuda = pytest.importorskip("mock_cuda", reason="needs cuda-bindings")
X = np.arange(6, dtype=np.float32).reshape(2, 3)
DOUBLE = "HloModule m%s\nENTRY e { x = f32[2,3] parameter(0)\n ROOT y = f32[2,3] add(x, x) }"
PLAIN, ALIASED = DOUBLE % "", DOUBLE % ", input_output_alias={ {}: (0, {}, may-alias) }"


@pytest.fixture
def cuda(monkeypatch):
    """The mock, in place of `cuda.bindings.driver`. Afterwards, nothing may be left on its device."""
    mock = mock_cuda.Driver()
    mock.cublas, mock.cudnn = mock_cuda.Cublas(mock), mock_cuda.Cudnn(mock)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", mock)
    monkeypatch.setattr(driver, "ptx_of", mock.ptx_of)
    monkeypatch.setattr(library, "load_library", lambda name: getattr(mock, name).functions)
    driver.first_gpu.cache_clear()
    yield mock
    driver.first_gpu.cache_clear()
    if mock.memory:
        gc.collect()
    assert not mock.memory and not mock.contexts and not mock.cudnn.descriptors
    assert not any(map(mock.count, (mock.CUgraph, mock.CUgraphExec, mock.CUmodule)))


class Foreign:
    """Another library's array, of which only DLPack shows."""

    def __init__(self, array, **changes):
        self.array, self.changes = array, changes

    def __dlpack_device__(self):
        return dlpack.CUDA, self.changes.get("device_id", 0)

    def __dlpack__(self, stream):
        self.stream, capsule = stream, self.array.__dlpack__()
        for field, value in self.changes.items():
            setattr(dlpack.Tensor.inside(capsule), field, value)
        return capsule


def everything(a, b, n):
    """Library calls, launches with numbers, a loop and a branch that the host runs."""
    c = lax.fori_loop(0, n, lambda _, x: jnp.tanh(x @ b.T / 16), a)
    return lax.cond(n > 1, lambda: c + 1, lambda: c * c), jnp.sort(a.ravel()[:3000]), c.sum(0)


def run_everything():
    a, b = (np.random.default_rng(0).standard_normal((n, 160), np.float32) for n in (200, 160))
    executable = check_compiled(hlo_of(everything, a, b, 3), a, b, np.int32(3), target="cuda")
    assert_close(executable(a, b, 0), everything(a, b, 0))
    return executable, (a, b, 2)


def test_a_real_gpu():
    skip_without_a_gpu()
    run_everything()
    executable = xdsl_hlo.compile(PLAIN, "cuda")
    assert_close(np.asarray(executable(Foreign(executable.to_device(X)))), X + X)


@pytest.mark.parametrize("name", ["jax", "torch", "cupy"])
def test_a_real_gpu_shares_arrays_with(name):
    skip_without_a_gpu()
    other, executable = pytest.importorskip(name), xdsl_hlo.compile(ALIASED, "cuda")
    if name == "jax" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    ours = executable.to_device(X)
    theirs = (jnp if name == "jax" else other).from_dlpack(ours)
    assert dlpack.Tensor.inside(_capsule := theirs.__dlpack__()).data == ours.address
    del ours
    tripled = theirs * 3
    assert_close(np.asarray(executable(tripled)), 6 * X)
    donated = executable(tripled, donate=[0])
    assert dlpack.Tensor.inside(_capsule := tripled.__dlpack__()).data == donated.address
    assert_close([np.asarray(donated), np.asarray(executable(theirs))], [6 * X, 2 * X])


def test_a_real_gpu_runs_out_of_memory_and_goes_on():
    skip_without_a_gpu()
    text = "HloModule m\nENTRY e { ROOT x = f32[524288,524288] iota(), iota_dimension=0 }"
    with pytest.raises(HloError, match=r"cannot allocate .*: the GPU is out of memory"):
        xdsl_hlo.compile(text, "cuda")()
    assert_close(xdsl_hlo.compile(PLAIN, "cuda")(X), X + X)


def test_a_real_gpu_serves_several_threads():
    skip_without_a_gpu()
    shared = xdsl_hlo.compile(PLAIN, "cuda")

    def work(number):
        own, x = xdsl_hlo.compile(ALIASED, "cuda"), shared.to_device(X + number)
        for _ in range(50):
            x = own(shared(x), donate=[0])
        assert_close(np.asarray(x), (X + number) * np.float32(2.0**100))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


@pytest.fixture(params=["mocked", "on_hardware"])
def any_cuda(request):
    """The mock, or None for a real GPU."""
    return request.getfixturevalue("cuda") if request.param == "mocked" else skip_without_a_gpu()


def test_graphs_are_recorded_once_and_memory_is_as_stated(cuda):
    executable, arguments = run_everything()
    assert {"cuGraphAddKernelNode", "cuGraphAddChildGraphNode"} <= set(cuda.calls)
    cuda.calls.clear()
    executable(*arguments)
    assert not {"cuMemAlloc", "cuGraphInstantiate"} & set(cuda.calls)
    assert abs(sum(map(len, cuda.memory.values())) - executable.memory.peak_bytes) < 64


@pytest.mark.parametrize(
    ("type", "subscripts", "shapes"),
    [
        (np.float64, "ki,kj->ij", [(150, 170), (150, 190)]),
        (np.complex64, "ibk,jbk->bij", [(100, 3, 140), (120, 3, 140)]),
        (ml_dtypes.bfloat16, "aikb,bakj->abij", [(2, 100, 110, 2), (2, 2, 110, 120)]),
    ],
)
def test_products_on_cublas(any_cuda, type, subscripts, shapes):
    with jax.enable_x64():
        text = hlo_of(lambda a, b: jnp.einsum(subscripts, a, b), *(np.zeros(x, type) for x in shapes))
    check_compiled(text, target="cuda")
    assert not any_cuda or "cuStreamEndCapture" in any_cuda.calls


@pytest.mark.parametrize(
    ("shapes", "window", "labels", "needed", "algorithm"),
    [
        ("f16[4,20,21,16] f16[3,3,16,40]", "size=3x3 pad=1_1x1_1", "b01f_01io->b01f", 1000, 1),
        (
            "f16[6,16,41,30] f16[40,16,3,2]",
            "size=3x2 stride=2x1 pad=2_1x-1_3 rhs_dilate=1x2 rhs_reversal=1x0",
            "bf01_oi01->f10b",
            2**30,
            0,
        ),
        ("bf16[4,20,21,16] bf16[40,3,3,16]", "size=3x3 pad=1_1x1_1", "b01f_o01i->b01f", None, 0),
    ],
)
def test_convolutions_on_cudnn(any_cuda, shapes, window, labels, needed, algorithm):
    x, w = shapes.split()
    if any_cuda:
        any_cuda.cudnn.needed = needed
    text = f"""HloModule m
    ENTRY e {{
      x = {x} parameter(0)
      w = {w} parameter(1)
      ROOT y = convolution(x, w), window={{{window}}}, dim_labels={labels}
    }}"""
    check_compiled(text, target="cuda")
    assert not any_cuda or any_cuda.cudnn.algorithms == [algorithm]


def test_device_arrays_are_shared_without_a_copy(cuda):
    executable = xdsl_hlo.compile(PLAIN, "cuda")
    given = Foreign(executable.to_device(X))
    cuda.calls.clear()
    results = [executable(given)]
    results += [executable(results[0]), executable(given), executable(given)]
    assert not any(name.startswith("cuMemcpy") for name in cuda.calls) and given.stream
    assert_close(list(map(np.asarray, results)), [2 * X, 4 * X, 2 * X, 2 * X])
    tensor = dlpack.Tensor.inside(capsule := results[1].__dlpack__(stream=1, max_version=(1, 0)))
    assert (tensor.data, tensor.device_type, tensor.code, tensor.bits) == (results[1].address, 2, 2, 32)
    del results
    executable(given)
    assert_close(cuda.memory[dlpack.Tensor.inside(capsule).data].view(np.float32), 4 * X.ravel())


def test_a_training_loop_settles_on_two_buffers(cuda):
    executable = xdsl_hlo.compile(PLAIN, "cuda")
    x = executable.to_device(X)
    for _ in range(10):
        x = executable(x)
    assert_close(np.asarray(x), 1024 * X)
    assert cuda.calls.count("cuGraphInstantiate") <= 3


def test_only_a_donated_array_is_overwritten(any_cuda):
    executable = xdsl_hlo.compile(ALIASED, "cuda")
    x = executable.to_device(X)
    assert_close([executable(X), np.asarray(executable(x)), np.asarray(x)], [2 * X, 2 * X, X])
    result = executable(Foreign(x), donate=[0])
    assert result.address == x.address
    assert_close(np.asarray(result), 2 * X)


def test_odd_device_arrays(any_cuda):
    executable = xdsl_hlo.compile(PLAIN, "cuda")
    longer = executable.to_device(np.arange(-1, 6, dtype=np.float32)).stand_in()
    assert_close(np.asarray(executable(Foreign(longer[1:].reshape(2, 3), code=2))), 2 * X)
    for array, changes, message in [
        (longer, {"code": 2}, r"must be f32\[2,3\], but got f32\[7\]"),
        (longer[:6].reshape(3, 2).T, {"code": 2}, "C-contiguous"),
        (longer, {"lanes": 2}, "a type that HLO lacks"),
        (longer, {"device_id": 1}, "is on GPU 1"),
    ]:
        with pytest.raises(HloError, match=message):
            executable(Foreign(array, **changes))


def test_numpy_reads_the_simulators_arrays_through_dlpack():
    executable = xdsl_hlo.compile(PLAIN, "cuda-sim")
    assert_close(np.from_dlpack(executable(executable.to_device(X))), 2 * X)
    for array in (X > 2, X.astype(np.int8), X.astype(np.float16), X * 1j, X[0, 1], X[:0]):
        assert_close(np.from_dlpack(executable.to_device(array)), array)


def test_every_status_is_checked(cuda):
    xdsl_hlo.compile(PLAIN, "cuda")(X)
    releases = {"cuMemFree", "cuGraphDestroy", "cuGraphExecDestroy", "cuModuleUnload", "cuCtxPopCurrent"}
    # Those that the fixture's own check of what is left over depends on.
    for name in sorted(set(cuda.calls) - releases - {"cuStreamSynchronize", "cuCtxPushCurrent"}):
        driver.first_gpu.cache_clear()
        cuda.failures = {name: "CUDA_ERROR_UNKNOWN"}
        with pytest.raises(HloError, match=f"{name} failed with CUDA_ERROR_UNKNOWN"):
            xdsl_hlo.compile(PLAIN, "cuda")(X)
    cuda.failures = {}


def test_a_call_works_again_after_a_failure(cuda):
    text = hlo_of(lambda a: a @ a, np.zeros((200, 200), np.float32))
    executable, (a,) = xdsl_hlo.compile(text, "cuda"), arguments_for(parse(text))
    for failures, status, message in [
        (
            {"cuMemAlloc": "CUDA_ERROR_OUT_OF_MEMORY"},
            0,
            "cannot allocate 156.2 KiB: the GPU is out of memory",
        ),
        ({}, 13, "cublasGemmStridedBatchedEx failed: THE_STATUS"),
    ]:
        cuda.failures, cuda.cublas.status = failures, status
        with pytest.raises(HloError, match=message):
            executable(a)
    cuda.cublas.status = 0
    assert_close(executable(a), a @ a)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"devices": 0}, "there is no CUDA device"),
        ({"failures": {"cuInit": "CUDA_ERROR_NO_DEVICE"}}, "there is no CUDA device"),
        ({"capability": (6, 1)}, "the GPU is sm_61, and the oldest supported is sm_75"),
    ],
)
def test_no_usable_device(cuda, changes, message):
    vars(cuda).update(changes)
    with pytest.raises(HloError, match=message):
        xdsl_hlo.compile(PLAIN, "cuda")


@pytest.mark.skipif(mock_cuda.has_driver(), reason="there is a driver")
def test_no_driver_and_no_bindings(monkeypatch):
    with pytest.raises(HloError, match="there is no NVIDIA driver"):
        xdsl_hlo.compile(PLAIN, "cuda")
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(HloError, match="needs cuda-bindings"):
        xdsl_hlo.compile(PLAIN, "cuda")


def test_host_calls_are_transfers(any_cuda):
    text = """HloModule m
    ENTRY e {
      x = f32[2,3] parameter(0)
      start = token[] after-all()
      fed = (f32[2,3], token[]) infeed(start)
      y = f32[2,3] get-tuple-element(fed), index=0
      after = token[] get-tuple-element(fed), index=1
      sum = f32[2,3] add(x, y)
      done = token[] outfeed(sum, after), outfeed_shape=f32[2,3]
      flipped = f32[3,2] custom-call(sum), custom_call_target="flip"
      ROOT result = f32[3,2] negate(flipped)
    }"""
    flips, seen = [np.transpose], []
    executable = xdsl_hlo.compile(text, "cuda", custom_calls={"flip": lambda x: flips[0](x)})
    assert_close([executable(X, infeed=[X], outfeed=seen.append), *seen], [-2 * X.T, 2 * X])
    with pytest.raises(HloError, match="no more values"):
        executable(X)
    flips[0] = executable
    with pytest.raises(HloError, match="its own callback cannot call it"):
        executable(X, infeed=[X])
