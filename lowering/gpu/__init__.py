"""The GPU back end: kernels in NVVM IR, and the plan that launches them."""
