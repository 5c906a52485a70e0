"""What a call costs, counted in the uncompiled source rather than timed."""

import sys

from symtensor.codegen.cpu.support import plain
from symtensor.codegen.cpu.support.host.driver import Work


def cost_of_call(function, *arguments):
    """The emitted lines that a call of the "python" back end runs, and its scratch elements."""
    lines, elements = 0, 0

    def count_line(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return count_line

    def enter(frame, *_):
        nonlocal elements
        if frame.f_code is Work.buffers.__code__:
            elements += sum(request[1] for request in frame.f_locals["layout"])
        elif frame.f_code is plain.reserve.__code__:
            elements += max(frame.f_locals["count"] - frame.f_locals["buffer"].size, 0)
        return count_line if "workspaces" in frame.f_globals else None

    before = sys.gettrace()
    sys.settrace(enter)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return lines, elements
