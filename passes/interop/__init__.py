"""Working with other xDSL compilers: linalg out and in, and our planners on their functions."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {
    "hlo-from-linalg": "passes.interop.from_linalg:FromLinalg",
    "hlo-func-rematerialization": "passes.interop.functions:FuncRematerialization",
    "hlo-func-scheduler": "passes.interop.functions:FuncScheduler",
    "hlo-to-linalg": "passes.interop.to_linalg:ToLinalg",
}
