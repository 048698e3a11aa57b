"""The pipeline in two_stages.hlo, compared with the same network as one module.

Run it as it is for threads, or as `mpiexec -n 2 python two_stages.py --mpi`.
"""

import sys
from pathlib import Path

import numpy as np

import xdsl_hlo

ONE_MODULE = """
ENTRY main {
  inputs = f32[8,32,64] parameter(0)
  first = f32[64,128] parameter(1)
  second = f32[128,10] parameter(2)
  product = f32[8,32,128] dot(inputs, first), lhs_contracting_dims={2}, rhs_contracting_dims={0}
  hidden = f32[8,32,128] tanh(product)
  ROOT outputs = f32[8,32,10] dot(hidden, second), lhs_contracting_dims={2}, rhs_contracting_dims={0}
}
"""


def main(mpi=False):
    random = np.random.default_rng(0)
    inputs, first, second = (
        random.standard_normal(shape, np.float32) / 4 for shape in [(8, 32, 64), (64, 128), (128, 10)]
    )
    text = Path(__file__).with_suffix(".hlo").read_text()
    pipeline = xdsl_hlo.compile_group(text, memory_limit=["160KiB", "64KiB"], mpi=mpi)
    _, outputs = pipeline([inputs, first], [second])
    if outputs is not None:  # under MPI, only the second stage's process has them
        np.testing.assert_allclose(outputs, xdsl_hlo.compile(ONE_MODULE)(inputs, first, second), atol=1e-4)
        print("the pipeline matches the single module")


if __name__ == "__main__":
    main(mpi="--mpi" in sys.argv)
