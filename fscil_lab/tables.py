"""Tables in which a user's text stays text: in a notebook, a spreadsheet or LaTeX."""

from html import escape
from typing import Any, ClassVar

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ESTIMATE = r"^([+-]?\d+\.\d\d)(?: ± (\d+\.\d\d))?$"  # as `plus_minus` writes a mean
LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"}  # or the \\ before them would take them as options
LATEX |= {"×": r"$\times$", "±": r"$\pm$", "−": "$-$", "–": "--", "·": r"$\cdot$"}
LATEX |= {"λ": r"$\lambda$", "α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$"}


def latex_text(text: Any) -> str:
    return str(text).translate(str.maketrans(LATEX))


def spreadsheet_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def plain_html(markup: str) -> str:
    """Keep Jupyter from typesetting what lies between two $ signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


class Table(pd.DataFrame):
    """A DataFrame that shows its `caption` and `notes`, and prints two decimals."""

    _metadata: ClassVar = ["caption", "notes"]
    caption = ""
    notes: tuple[str, ...] = ()

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def captioned(self, caption: str, *notes: str) -> "Table":
        self.caption, self.notes = caption, notes
        return self

    def _flat(self) -> pd.DataFrame:
        named = any(name is not None for name in self.index.names)
        return pd.DataFrame(self).reset_index(drop=not named)

    def _repr_html_(self) -> str:
        table = self.to_html(float_format="{:.2f}".format, na_rep="–", index=any(self.index.names))
        notes = "".join(f"<br><small>{escape(note)}</small>" for note in self.notes)
        return plain_html(f"{table}<p>{escape(self.caption)}{notes}</p>")

    def __repr__(self) -> str:
        table = self._flat().to_string(index=False, float_format="{:.2f}".format, na_rep="-")
        return "\n".join(filter(None, [table, self.caption, *self.notes]))

    def spreadsheet(self) -> bytes:
        """CSV, with the byte-order mark that tells Excel it is UTF-8. An interval gets a column."""
        columns: dict[Any, pd.Series] = {}
        for name, cells in self._flat().items():
            given = cells[cells.notna() & (cells != "")].astype(str)
            estimates = given.str.extract(ESTIMATE).astype(float)
            if cells.dtype.kind == "O" and len(given) and estimates[0].notna().all():
                columns |= {name: estimates[0], f"{name} ±": estimates[1].dropna()}
            else:
                columns[name] = cells.map(spreadsheet_text)
        kept = {
            name: cells
            for name, cells in columns.items()
            if len(cells) or not str(name).endswith("±")
        }
        table = pd.DataFrame(kept, index=range(len(self))).rename(columns=spreadsheet_text)
        return table.to_csv(index=False, float_format="%.6g").encode(
            "utf-8-sig", "backslashreplace"
        )

    def latex(self) -> str:
        """A `table` environment. It needs the packages booktabs and graphicx."""
        styler = self._flat().style.hide().format_index(latex_text, axis="columns")
        styler.format(lambda v: f"{v:.2f}" if isinstance(v, float) else latex_text(v), na_rep="--")
        # A table wider than the page shrinks to fit it.
        fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
        notes = [rf"\par{{\raggedright\scriptsize {latex_text(note)}\par}}" for note in self.notes]
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{latex_text(self.caption)}}}"]
        lines += [fit + "{%", styler.to_latex(hrules=True).strip() + "}", *notes, r"\end{table}"]
        return "\n".join(lines) + "\n"

    def files(self) -> dict[str, bytes]:
        """By suffix. CSV has no place for the caption and the notes, so they go beside it."""
        notes = "\n".join([self.caption, *self.notes, ""])
        return {"csv": self.spreadsheet(), "tex": self.latex().encode(), "txt": notes.encode()}
