"""Tables in which a user's text stays text: in a notebook, a spreadsheet or LaTeX."""

from collections.abc import Callable, Iterable
from html import escape
from typing import Any, ClassVar

import pandas as pd

from fscil_lab import symbols

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ESTIMATE = r"^([+-]?\d+\.\d\d)(?: ± (\d+\.\d\d))?$"  # as `plus_minus` writes a mean
WIDE = 9  # columns; past this, a notebook says once what all the rows share
LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"}  # or the \\ before them would take them as options
LATEX |= {"×": r"$\times$", "±": r"$\pm$", "−": "$-$", "–": "--", "·": r"$\cdot$", "…": r"\dots{}"}
LATEX |= {"λ": r"$\lambda$", "α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$"}
LATEX |= {"κ": r"$\kappa$", "τ": r"$\tau$", "μ": r"$\mu$", "σ": r"$\sigma$"}


def latex_text(text: Any) -> str:
    table = str.maketrans(LATEX)
    return symbols.typeset(str(text), lambda plain: plain.translate(table), symbols.in_tex)


def html_text(text: Any) -> str:
    return symbols.typeset(str(text), escape, "{}<sub>{}</sub>".format)


def spreadsheet_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def plain_html(markup: str) -> str:
    """Keep Jupyter from typesetting what lies between two $ signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def _cell(value: Any) -> str:
    if pd.isna(value) is True:
        return "–"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


class Table(pd.DataFrame):
    """A DataFrame that shows its `caption` and `notes`, and prints two decimals.

    A column such as `Last ±` holds an interval, and is shown with its mean.
    """

    _metadata: ClassVar = ["caption", "notes", "scores", "within"]
    caption = ""
    notes: tuple[str, ...] = ()
    scores: tuple[str, ...] = ()
    """The columns whose best is bold, among the rows that agree in the column `within`."""
    within = "group"

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def captioned(self, caption: str, *notes: str, scores: Iterable[str] = ()) -> "Table":
        self.caption, self.notes, self.scores = caption, notes, tuple(scores)
        return self

    def _flat(self) -> pd.DataFrame:
        named = any(name is not None for name in self.index.names)
        return pd.DataFrame(self).reset_index(drop=not named)

    def _shown(self, text: Callable[[str], str] = str, bold: str = "{}") -> pd.DataFrame:
        """Every cell as `text` has it, with the best scores put into the pattern `bold`."""
        flat, shown = self._flat(), {}
        groups = flat.get(self.within, pd.Series(0, flat.index))
        for name, column in flat.items():
            if str(name).endswith(" ±") and str(name)[:-2] in flat:
                continue
            cells = pd.Series(list(map(_cell, column.astype(object))), flat.index, object)
            if (halves := flat.get(f"{name} ±")) is not None:
                cells += [f" ± {half:.2f}" if pd.notna(half) else "" for half in halves]
            shown[name] = cells.map(text)
            if name in self.scores:
                values = cells.str.extract(ESTIMATE)[0].astype(float)
                within = values.groupby(groups)
                best = (values == within.transform("max")) & (within.transform("count") > 1)
                shown[name] = shown[name].mask(best, shown[name].map(bold.format))
        return pd.DataFrame(shown).rename(columns=lambda n: text(symbols.SETTINGS.get(n, str(n))))

    def _repr_html_(self) -> str:
        shown, notes = self._shown(html_text, "<b>{}</b>"), list(map(html_text, self.notes))
        if shown.shape[1] > WIDE and len(shown) > 1:
            same = [n for n in shown if n not in self.scores and len({*shown[n]} - {"–"}) == 1]
            same = [n for n in same if not shown[n].str.match(ESTIMATE).any() or "(" in n]
            facts = [f"{n} {max(shown[n], key=lambda c: c != '–')}" for n in same if n != "group"]
            notes = [f"Wherever it is known: {'; '.join(facts)}."] * bool(facts) + notes
            shown = shown.drop(columns=same)
        with pd.option_context("display.max_colwidth", None):
            table = shown.replace(" ± ", "\xa0±\xa0", regex=True).to_html(escape=False, index=False)
        small = "".join(f"<br><small>{note}</small>" for note in notes)
        return plain_html(f"{table}<p>{html_text(self.caption)}{small}</p>")

    def __repr__(self) -> str:
        table = self._shown().replace("–", "-").to_string(index=False)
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
        shown = self._shown(latex_text, r"\textbf{{{}}}")
        numbers = self._shown().apply(lambda cells: cells.str.match(r"[-+–]?[\d. ±]*$").all())
        alignment = "".join("r" if numeric else "l" for numeric in numbers)
        body = shown.style.hide().to_latex(hrules=True, column_format=alignment)
        # A table wider than the page shrinks to fit it.
        fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
        notes = [rf"\par{{\raggedright\scriptsize {latex_text(note)}\par}}" for note in self.notes]
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{latex_text(self.caption)}}}"]
        lines += [r"\smallskip", fit + "{%", body.strip() + "}", *notes, r"\end{table}"]
        return "\n".join(lines) + "\n"

    def files(self) -> dict[str, bytes]:
        """By suffix. CSV has no place for the caption and the notes, so they go beside it."""
        notes = "\n".join([self.caption, *self.notes, ""])
        return {"csv": self.spreadsheet(), "tex": self.latex().encode(), "txt": notes.encode()}
