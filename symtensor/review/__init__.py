"""What a person does with emitted source: export it, call it from numba, debug it and read it."""
