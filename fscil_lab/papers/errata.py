"""The notes under a paper's table. `published.csv` has one for each flawed number."""

import re

import pandas as pd

PLAIN_WORDS = {
    r"^erratum \(inferred\): equals": "probably",
    r"^erratum \(inferred\): ": "probably ",
    r"^(erratum|rounding|discrepancy): ": "",
    r".*\(session 1 is misprinted.*": "",  # that session's own note says so
    r".*\(they are the wrong row.*": "its printed average is probably the true one",
    r"^68\.88 reproduces": "a misprint for 68.88, which gives",
    r"0\.6\*a_base\+0\.4\*a_novel =": "its Base and New give a Last of",
    r", printed a_whole is": ", not",
    r"probably fits the \d+ test images": "fits the test images",
    r"not a whole number of the \d+ test images": "not a whole number of the test images",
    r"3/\d+, so": "a sign that",
}
PER_IMAGE = re.compile(r"; per image it would be \d+/\d+ = ([\d.]+)")


def _plain(note: str) -> str:
    for pattern, words in PLAIN_WORDS.items():
        note = re.sub(pattern, words, note)
    return PER_IMAGE.sub("", note)


def errata(entries: pd.DataFrame, by: str = "method") -> list[str]:
    """Each flaw once, with the rows and the sessions that have it."""
    flawed, notes = entries[entries["note"] != ""], []
    for flaw, cells in flawed.groupby(flawed["note"].map(_plain), sort=False):
        places = [name + _sessions(own) for name, own in cells.groupby(by, sort=False)]
        per_image = ", ".join(PER_IMAGE.findall(" ".join(cells["note"])))
        right = f"; per image it would be {per_image}" * bool(per_image)
        notes += [f"{' and '.join(places)}: {flaw}{right}."] * bool(flaw)
    return notes


def _sessions(cells: pd.DataFrame) -> str:
    numbers = sorted(set(cells.loc[cells["metric"] == "acc", "session"].astype(int)))
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f", sessions {numbers[0]} to {numbers[-1]}"
    return f", session{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" * bool(numbers)
