"""Programs that show how the compiler is used."""
