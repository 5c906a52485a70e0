"""From an optimised graph to kernel source."""
