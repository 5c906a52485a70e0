"""The expression graph: nodes, types, sizes, primitives and the passes over them."""
