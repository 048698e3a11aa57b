"""NumPy semantics of every op."""
