"""The Python side of a call: workspaces, interrupts, and calls back into Python."""
