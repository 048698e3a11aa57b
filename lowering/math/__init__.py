"""Vector math functions in LLVM IR."""
