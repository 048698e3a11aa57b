"""From HLO to LLVM IR."""
