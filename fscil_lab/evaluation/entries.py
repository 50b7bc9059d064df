"""From results to the rows of a table or the curves of a figure: seeds merged, and named apart."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fscil_lab.config import readable
from fscil_lab.evaluation.metrics import half_interval
from fscil_lab.evaluation.result import Result
from fscil_lab.symbols import setting_name

SHOWN_ELSEWHERE = ("head", "mirror", "train_images", "test_images")
FOLLOWERS = ("stored_size", "test_resize", "milestones")  # they move with the size and the epochs
FIRST = ("backbone", "epochs", "image_size")
MOST_NAMED = 3


@dataclass(frozen=True)
class Entry:
    """One recipe's results, a seed each."""

    name: str
    results: list[Result]
    point: tuple = ()
    """Its values of the settings in its name, to sort by."""

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def training(self) -> str:
        setup, seeds = self.first.setup, len(self.results)
        return f"{setup.scale}, mean of {seeds} seeds" if seeds > 1 else setup.training

    def curves(self, metric: str = "accuracy") -> np.ndarray:
        """(seeds, sessions)"""
        return np.array([[getattr(s, metric) for s in r.sessions] for r in self.results], float)

    def cells(self, column: str, score: Callable[[Result], Any]) -> dict[str, Any]:
        return mean_cells(column, np.array([score(result) for result in self.results], float))


def mean_cells(column: str, values: np.ndarray) -> dict[str, Any]:
    """The mean over some seeds, and half its 95% interval if there are several."""
    half = {f"{column} ±": float(half_interval(values))} if len(values) > 1 else {}
    return {column: float(values.mean()), **half}


def entries(named: Iterable[tuple[str, Result]]) -> list[Entry]:
    """In the order given. A result with no name gets its model's, and the settings that differ."""
    groups: dict[tuple, list[list[Result]]] = {}
    made: list[Entry] = []
    for name, result in named:
        settings = json.dumps(result.settings, sort_keys=True)
        key = name, replace(result.setup, seed=None, features=""), result.protocol, settings
        for seeds in groups.setdefault(key, []):
            if result.setup.seed not in (None, *(other.setup.seed for other in seeds)):
                seeds.append(result)
                break
        else:
            groups[key].append(seeds := [result])
            made.append(Entry(name, seeds))
    peers: dict[tuple, list[Result]] = {}
    for entry in made:
        if not entry.name:
            peers.setdefault(_family(entry.first), []).append(entry.first)
    differing = {family: _differing(results) for family, results in peers.items()}
    return [e if e.name else _named(e, differing[_family(e.first)]) for e in made]


def _family(result: Result) -> tuple[str, str]:
    return result.setup.model, result.setup.dataset


def _differing(results: Sequence[Result]) -> list[str]:
    values: dict[str, set[str]] = {}
    for result in results:
        for key, value in result.settings.items():
            values.setdefault(key, set()).add(repr(value))
    keys = [key for key in values if len(values[key]) > 1 and key not in SHOWN_ELSEWHERE]
    keys = [key for key in keys if key not in FOLLOWERS] or keys
    keys = [key for key in FIRST if key in keys] + [key for key in keys if key not in FIRST]
    if len(keys) <= MOST_NAMED:
        return keys

    def distinct(some: list[str]) -> int:
        return len({repr([result.settings.get(key) for key in some]) for result in results})

    needed = [key for key in keys if key in FIRST]  # whole presets differ, so name just enough
    for key in keys:
        needed += [key] * (distinct([*needed, key]) > distinct(needed))
    return needed


def _named(entry: Entry, keys: list[str]) -> Entry:
    settings = entry.first.settings
    point = {key: readable(settings[key]) for key in keys if key in settings}
    name = ", ".join([entry.first.setup.model, *(_said(k, v) for k, v in point.items())])
    order = tuple((v, "") if isinstance(v, int | float) else (0, str(v)) for v in point.values())
    return Entry(name, entry.results, order)


def _said(key: str, value: Any) -> str:
    short = {"backbone": "{}", "epochs": "{} epochs", "image_size": "{} px"}
    return short.get(key, setting_name(key) + " = {}").format(value)


def told_apart(made: Sequence[Entry]) -> list[str]:
    """Names for a legend, where no column gives the head, the shots, the data or the seed."""
    names = [entry.name for entry in made]
    facts: list[Callable[[Result], str]] = [
        lambda result: result.setup.classifier,
        lambda result: f"{result.protocol.shots}-shot",
        lambda result: result.setup.data,
        lambda result: f"seed {result.setup.seed}",
    ]
    for fact in facts:
        seen: dict[str, set[str]] = {}
        for name, entry in zip(names, made, strict=True):
            seen.setdefault(name, set()).add(fact(entry.first))
        pairs = zip(names, made, strict=True)
        names = [f"{n}, {fact(entry.first)}" if len(seen[n]) > 1 else n for n, entry in pairs]
    return [f"{n} ({i + 1})" if n in names[:i] else n for i, n in enumerate(names)]
