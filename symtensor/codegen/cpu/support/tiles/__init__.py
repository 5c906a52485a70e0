"""Small arrays in registers, and the elementwise functions on them and on scalars."""
