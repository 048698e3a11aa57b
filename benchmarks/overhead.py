"""What a call and a compilation cost, beside JAX's."""

import timeit

import jax
import numpy as np
from race import timed
from workloads import gpt_train

import xdsl_hlo


def microseconds(action):
    return min(timeit.repeat(action, number=5000, repeat=9)) / 5000 * 1e6


def calls():
    def double(x):
        return x + x

    x = np.ones(4, np.float32)
    on_device, theirs, ours = jax.device_put(x), jax.jit(double), xdsl_hlo.jit(double)
    executable = xdsl_hlo.compile(theirs.lower(x).as_text("hlo"))
    for label, action in {
        "an executable": lambda: executable(x),
        "xdsl_hlo.jit, NumPy argument": lambda: ours(x),
        "jax.jit, NumPy argument": lambda: theirs(x).block_until_ready(),
        "xdsl_hlo.jit, JAX argument": lambda: ours(on_device),
        "jax.jit, JAX argument": lambda: theirs(on_device).block_until_ready(),
    }.items():
        print(f"{label:32}{microseconds(action):6.1f} us")


def compilation(layers):
    function, arguments = gpt_train(layers=layers)
    lowered = jax.jit(function).lower(*arguments)
    text = lowered.as_text("hlo")
    ours, theirs = timed(lambda: xdsl_hlo.compile(text))[0], timed(lowered.compile)[0]
    print(f"gpt_train with {layers} layers: {ours:.1f} s, XLA {theirs:.1f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    calls()
    compilation(8)
    compilation(48)
