"""NumPy's namesakes, composed from the primitives."""
