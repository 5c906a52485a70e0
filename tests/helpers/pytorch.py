"""PyTorch as an oracle, for files that must also load where it is not installed."""

import importlib.util


class _Absent:
    """Stands for PyTorch or any name in it. Tables may mention it, but to call it is an error."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **options):
        raise ModuleNotFoundError("a test that calls PyTorch needs the mark `extended`")


if importlib.util.find_spec("torch"):
    import torch
else:
    torch = _Absent()

F = torch.nn.functional
