"""The small text files that describe splits."""

import csv
from collections.abc import Sequence
from pathlib import Path

from fscil_lab.errors import FscilError


def read_lines(path: Path) -> list[str]:
    """The lines that hold anything, whatever their endings, with or without a BOM."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FscilError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise FscilError(f"Cannot read {path}: {error.strerror}.") from None
    return [line.strip() for line in text.split("\n") if line.strip()]


def read_columns(path: Path, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The named columns of a table whose cells are set apart by commas, semicolons or tabs."""
    lines = read_lines(path)
    for start, line in enumerate(lines[:20]):  # a title may stand above the header
        for separator in ",;\t":
            header = [cell.lower() for cell in _cells(line, separator)]
            if set(columns) <= set(header):
                return _rows(path, lines[start + 1 :], separator, header, columns)
    raise FscilError(f"{path} needs a header line with the columns {' and '.join(columns)}.")


def _cells(line: str, separator: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def _rows(
    path: Path, lines: list[str], separator: str, header: list[str], columns: Sequence[str]
) -> list[tuple[str, ...]]:
    rows = []
    for line in lines:
        cells = _cells(line, separator)
        named = dict(zip(header, cells, strict=False))
        row = tuple(named.get(column, "") for column in columns)
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        if not all(row) or any(cells[len(header) :]):
            raise FscilError(
                f"{path}: the line {line!r} does not fit the header {separator.join(header)!r}. "
                f"Fill in {' and '.join(columns)}, and quote a name that holds {separator!r}."
            )
        rows.append(row)
    if not rows:
        raise FscilError(f"{path} has a header and no rows.")
    return rows


def read_pairs(path: Path, number_first: bool) -> list[tuple[int, str]]:
    """(number, text) from lines that hold one of each; the text may hold spaces."""
    pairs = []
    for line in read_lines(path):
        parts = line.split(None, 1) if number_first else line.rsplit(None, 1)[::-1]
        if len(parts) != 2 or not parts[0].isdecimal():
            layout = "<number> <value>" if number_first else "<file> <number>"
            raise FscilError(f"{path}: the line {line!r} does not read {layout}.")
        pairs.append((int(parts[0]), parts[1]))
    return pairs
