"""Cutting a failing program down to the statements that matter."""

from dataclasses import replace

from tests.fuzz.programs import Input, names_in


def without_dead_code(program):
    statements, used = _live(program.statements, {y.name for y in program.outputs})
    inputs = tuple(item for item in program.inputs if item.value.name in used)
    return replace(program, inputs=inputs, statements=statements)


def _live(statements, used):
    kept = []
    for statement in reversed(statements):
        if any(target.name in used for target in statement.targets):
            functions = tuple(
                replace(f, statements=_live(f.statements, names_in(f.result))[0])
                for f in statement.functions
            )
            kept.append(replace(statement, functions=functions))
            used = used | kept[-1].names_used()
    return tuple(reversed(kept)), used


def _walk(statements):
    for statement in statements:
        yield statement
        for function in statement.functions:
            yield from _walk(function.statements)


def _swapped(statements, old, new):
    """`statements` with `old` replaced by the statements `new`, at any depth."""
    result = []
    for statement in statements:
        functions = tuple(
            replace(f, statements=_swapped(f.statements, old, new)) for f in statement.functions
        )
        result += new if statement is old else [replace(statement, functions=functions)]
    return tuple(result)


def _simpler(program):
    """Programs that are one step simpler, each with a key that says which step."""
    if program.order:
        yield ("order", program.order), replace(program, order=program.order - 1)
    if program.thresholds:
        yield "thresholds", replace(program, thresholds={})
    for y in (y for s in program.statements if not s.is_pinned for y in s.targets):
        if len(program.outputs) > 1 or y not in program.outputs:
            yield ("only", y), replace(program, outputs=(y,))
    for i, y in enumerate(program.outputs if len(program.outputs) > 1 else ()):
        yield (
            ("without", y),
            replace(program, outputs=program.outputs[:i] + program.outputs[i + 1 :]),
        )
    statements = list(_walk(program.statements))
    values = [item.value for item in program.inputs] + [y for s in statements for y in s.targets]
    for statement in (s for s in reversed(statements) if not s.is_pinned):
        inputs = (*program.inputs, *(Input(y, _bound(y)) for y in statement.targets))
        rest = _swapped(program.statements, statement, [])
        yield ("input", statement.targets), replace(program, inputs=inputs, statements=rest)
        if statement.functions:
            continue
        (y,) = statement.targets
        others = {x.name for x in values if (x.shape, x.dtype) != (y.shape, y.dtype)}
        for name in sorted(names_in(statement.text) - others - {statement.text}):
            rest = _swapped(program.statements, statement, [replace(statement, text=name)])
            yield ("alias", y, name), replace(program, statements=rest)
    for name in program.thresholds:
        fewer = {key: value for key, value in program.thresholds.items() if key != name}
        yield name, replace(program, thresholds=fewer)
    for name in sorted(program.wrt & {item.value.name for item in program.inputs}):
        if program.order:
            yield ("wrt", name), replace(program, wrt=program.wrt - {name})


def _bound(value):
    """Integers that replace a statement may be indices, so they are valid on any axis."""
    return 1 if value.dtype == "int64" else None


def shrink(program, still_fails):
    tried = set()
    while True:
        for key, candidate in _simpler(program):
            if key not in tried:
                tried.add(key)
                candidate = without_dead_code(candidate)
                if still_fails(candidate):
                    program = candidate
                    break
        else:
            return program
