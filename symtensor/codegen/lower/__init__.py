"""From a graph to the kernel IR."""
