"""The small text files that describe splits and labels."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from fscil_lab.errors import FscilError

SEPARATORS = ",;\t"
TITLE_ROWS = 20  # that may stand above a header


def read_text(path: Path) -> str:
    """Whatever its line ends, with or without a BOM."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FscilError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise FscilError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: Path) -> list[str]:
    """The lines that hold anything."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def as_line(name: str) -> str:
    """A name for a list: as it is, or as a JSON string if a plain line would not bring it back."""
    plain = name == name.strip() and name.isprintable() and not name.startswith('"')
    return name if plain else json.dumps(name)


def from_line(line: str) -> str:
    try:
        return json.loads(line) if line.startswith('"') else line
    except json.JSONDecodeError:  # a spreadsheet's quotes, around a Windows path
        return line.strip('"')


def readings(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """A table's rows that hold anything, under each separator in turn."""
    text = read_text(path)
    for separator in SEPARATORS:
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        stripped = ([cell.strip() for cell in row] for row in rows)
        yield separator, [row for row in stripped if any(row)]


def read_columns(path: Path, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The named columns of a table whose cells are set apart by commas, semicolons or tabs.

    A row that is there twice counts once.
    """
    for separator, rows in readings(path):
        for start, row in enumerate(rows[:TITLE_ROWS]):
            if set(columns) <= set(header := [cell.lower() for cell in row]):
                return _rows(path, rows[start + 1 :], separator, header, columns)
    raise FscilError(f"{path} needs a header line with the columns {' and '.join(columns)}.")


def _rows(
    path: Path, rows: list[list[str]], separator: str, header: list[str], columns: Sequence[str]
) -> list[tuple[str, ...]]:
    found = []
    for cells in rows:
        named = dict(zip(header, cells, strict=False))
        row = tuple(named.get(column, "") for column in columns)
        if [cell.lower() for cell in cells] == header:
            continue
        if not all(row) or any(cells[len(header) :]):
            raise FscilError(
                f"{path}: the line {separator.join(cells)!r} does not fit the header "
                f"{separator.join(header)!r}. Fill in {' and '.join(columns)}, and quote a name "
                f"that holds {separator!r}."
            )
        found.append(row)
    if not found:
        raise FscilError(f"{path} has a header and no rows.")
    return list(dict.fromkeys(found))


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
