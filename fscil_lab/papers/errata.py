"""The notes under a paper's table. `published.csv` has one for each flawed number."""

import pandas as pd


def errata(entries: pd.DataFrame, by: str = "method") -> list[str]:
    """Each flaw once, with the rows and the sessions that have it."""
    flawed, notes = entries[entries["note"] != ""], []
    for flaw, cells in flawed.groupby("note", sort=False):
        places = [name + _sessions(own) for name, own in cells.groupby(by, sort=False)]
        per_image = ", ".join(f"{value:.2f}" for value in cells["per_image"].dropna())
        right = f"; per image it would be {per_image}" * bool(per_image)
        notes.append(f"{' and '.join(places)}: {flaw}{right}.")
    return notes


def _sessions(cells: pd.DataFrame) -> str:
    numbers = sorted(set(cells.loc[cells["metric"] == "acc", "session"].astype(int)))
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f", sessions {numbers[0]} to {numbers[-1]}"
    return f", session{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" * bool(numbers)
