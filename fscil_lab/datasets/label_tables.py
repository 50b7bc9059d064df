"""Labels in a table beside the images, as Kaggle, Roboflow and Hugging Face ship them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fscil_lab.datasets.tables import TITLE_ROWS, read_lines, readings
from fscil_lab.errors import FscilError, check_choice, listing
from fscil_lab.images.walk import Finder, folded, readable_name, without_suffix

LABEL = re.compile(
    r"(label|class|category|species|breed|target|diagnosis|dx)(e?s)?([ _-]?(name|id|index))?"
)
SPLIT = re.compile(r"split|set|subset|data[ _]?set|partition|usage")
ENOUGH = 0.5  # of a column's cells must name an image, for it to be the column of files


@dataclass(frozen=True)
class LabelTable:
    """A table's rows that name an image, by column."""

    path: Path
    files: list[str]
    columns: dict[str, list[str]]
    absent: list[str]
    """What its other rows name."""

    @classmethod
    def read(cls, path: Path, images: Sequence[str]) -> "LabelTable | None":
        """None unless one of its columns names some of `images`, with or without their suffix."""
        named, stems = Finder(images), Finder([without_suffix(image) for image in images])

        def find(cell: str) -> list[int]:
            return named.rows(cell) or stems.rows(without_suffix(cell))

        tables = [rows for _, rows in readings(path)]
        if path.suffix.lower() == ".txt":  # `file label` on each line
            tables.append([line.rsplit(None, 1) for line in read_lines(path)])
        for rows in tables:
            width = max(map(len, rows), default=0)
            rows = [row + [""] * (width - len(row)) for row in rows]
            # Distinct images, as numbered classes can look like numbered files.
            counts = [len({tuple(find(row[c])) for row in rows} - {()}) for c in range(width)]
            if width > 1 and max(counts) >= max(
                2, ENOUGH * min(len(rows) - TITLE_ROWS, len(images))
            ):
                column = max(range(width), key=lambda c: (counts[c], _has_suffixes(rows, c)))
                if made := cls._of(path, rows, column, [find(row[column]) for row in rows], images):
                    return made
        return None

    @classmethod
    def _of(
        cls, path: Path, rows: list[list[str]], column: int, found: list, images: Sequence[str]
    ) -> "LabelTable | None":
        first = next(number for number, matches in enumerate(found) if matches)
        # The header is the fullest row above the first that names an image, or an absent one.
        above = [
            row for row in rows[:first][:TITLE_ROWS] if without_suffix(row[column]) == row[column]
        ]
        header = max(above, key=lambda row: sum(map(bool, row)), default=None)
        start = rows.index(header) + 1 if header else 0
        if header is None:  # then the label follows the file, as in Tiny ImageNet's
            header = [
                "label" if c == column + 1 else f"column {c + 1}" for c in range(len(rows[0]))
            ]
        body = [
            (row, at) for row, at in zip(rows[start:], found[start:], strict=True) if row != header
        ]
        if unclear := next((row[column] for row, at in body if len(at) > 1), None):
            options = listing(
                [images[at] for at in found[[r[column] for r in rows].index(unclear)]], 5
            )
            raise FscilError(f"{path}: {unclear!r} could be any of {options}. Give its folder too.")
        columns = {
            name or f"column {c + 1}": [row[c] for row, at in body if at]
            for c, name in enumerate(header)
            if c != column and any(row[c] for row, at in body if at)
        }
        files, absent = (
            [images[at[0]] for _, at in body if at],
            [r[column] for r, at in body if not at],
        )
        return cls(path, files, columns, list(filter(None, absent))) if columns else None

    def split(self) -> list[str] | None:
        """Each row's part of the data set, if a column says."""
        return next((v for name, v in self.columns.items() if SPLIT.fullmatch(folded(name))), None)

    @property
    def named_as_labels(self) -> list[str]:
        return [name for name in self.columns if LABEL.fullmatch(folded(name))]

    def labels(self, column: str | None = None) -> list[str]:
        """Each row's class, or "" where it has none."""
        if column is not None:
            check_choice(f"column of {self.path.name}", column, self.columns)
            return list(map(readable_name, self.columns[column]))
        others = [name for name in self.columns if not SPLIT.fullmatch(folded(name))]
        one_hot = all(set(self.columns[name]) <= {"0", "1", "0.0", "1.0"} for name in others)
        if one_hot and len(others) > 1:
            return self._one_hot(others)
        # A number and a name for the same classes are one reading, and the name is the better.
        options = sorted(
            self.named_as_labels or others, key=lambda n: self.columns[n][0].isdecimal()
        )
        if len({grouping(self.columns[name]) for name in options}) != 1:
            raise FscilError(
                f"Any of the columns {listing(options or list(self.columns), 8)} of {self.path} "
                f"could be the classes. Choose one with classes='{self.path.name}:COLUMN' "
                "(--classes)."
            )
        return self.labels(options[0])

    def _one_hot(self, classes: list[str]) -> list[str]:
        labels = []
        for row, file in enumerate(self.files):
            on = [
                name for name in classes if float(self.columns[name][row]) and name != "Unlabeled"
            ]
            if len(on) > 1:
                raise several_classes(self.path, file, on)
            labels.append(readable_name(on[0]) if on else "")
        return labels


def _has_suffixes(rows: list[list[str]], column: int) -> bool:
    return without_suffix(rows[-1][column]) != rows[-1][column]


def meant_for_labels(name: str) -> bool:
    """Whether a file is called as a table of labels would be, such as `labels.csv`."""
    path = Path(folded(name))
    return path.suffix in (".csv", ".tsv") and bool(LABEL.fullmatch(path.stem.strip("_")))


def grouping(labels: Sequence[str]) -> tuple[int, ...]:
    """Equal for two labellings that put the same rows together."""
    first: dict[str, int] = {}
    return tuple(first.setdefault(label, row) for row, label in enumerate(labels))


def several_classes(path: Path, file: str, classes: Sequence[str]) -> FscilError:
    return FscilError(
        f"{path} gives {file} the classes {' and '.join(classes)}, and an image can have only one."
    )
