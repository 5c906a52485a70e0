"""Plain Python into expressions: loops, branches and writes in place, as people write them."""
