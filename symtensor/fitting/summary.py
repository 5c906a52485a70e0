"""The table of a fit, as text, as HTML and as a pandas frame."""

from __future__ import annotations

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

#: The 97.5% quantile of the normal distribution.
_QUANTILE = 1.959963984540054
_FORMATS = {"estimate": ".6g", "std err": ".6g", "z": ".2f", "P>|z|": ".4f"}


def _printable(text: str) -> str:
    """A name cannot break the table's lines, or send commands to a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A row for each element of each parameter. `notes` say why a standard error is NaN."""

    heading: dict[str, str]
    labels: list[str]
    estimates: np.ndarray
    errors: np.ndarray
    notes: list[str]

    def _columns(self) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            z = self.estimates / self.errors
        return {
            "estimate": self.estimates,
            "std err": self.errors,
            "z": z,
            "P>|z|": np.array([math.erfc(abs(x) / math.sqrt(2)) for x in z]),
            "2.5%": self.estimates - _QUANTILE * self.errors,
            "97.5%": self.estimates + _QUANTILE * self.errors,
        }

    def _rows(self) -> list[list[str]]:
        """The cells as text, with the titles first."""
        columns = [["", *map(_printable, self.labels)]]
        for title, numbers in self._columns().items():
            columns.append([title, *(format(x, _FORMATS.get(title, ".4g")) for x in numbers)])
        columns += [["note", *self.notes]] if any(self.notes) else []
        return list(map(list, zip(*columns, strict=True)))

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, with a row for each element."""
        import pandas

        index = pandas.Index(self.labels, name="parameter")
        return pandas.DataFrame({**self._columns(), "note": self.notes}, index)

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = ["<", *">" * len(self._columns()), "<"]
        lines = ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows]
        heading = [f"{title:16}{text}" for title, text in self.heading.items()]
        return "\n".join([*heading, "", *lines])

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str = "td") -> str:
            first, *rest = map(html.escape, cells)
            return f"<tr><th>{first}</th>{''.join(f'<{tag}>{x}</{tag}>' for x in rest)}</tr>"

        titles, *rows = self._rows()
        heading = "".join(line(list(pair)) for pair in self.heading.items())
        table = f"<thead>{line(titles, 'th')}</thead><tbody>{''.join(map(line, rows))}</tbody>"
        # The classes keep a notebook from reading dollar signs in names as formulas.
        start = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{start}<table>{heading}</table><table>{table}</table></div>"
