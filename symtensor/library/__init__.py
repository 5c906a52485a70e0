"""NumPy's wider surface, composed from the primitives."""
