"""What there is to draw from: the user's runs, the recordings, and the data on this machine."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from fscil_lab.datasets import registry
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.errors import FscilError
from fscil_lab.evaluation.result import Result
from fscil_lab.features import recordings
from fscil_lab.features.recordings import Recording, recording
from fscil_lab.methods.presets import PRESETS
from fscil_lab.papers.recipes import ABLATION, RECIPES
from fscil_lab.paths import PathLike
from fscil_lab.runs.evaluate import result_of
from fscil_lab.runs.run import RECORD, RESULT, Run


@dataclass(frozen=True)
class Scored:
    """A training and its result: one of the user's runs, or one that ships with the package."""

    about: Mapping[str, Any]
    result: Result
    recorded: bool = False
    ablation: bool = False
    """It belongs to the table of an ablation alone."""

    @property
    def settings(self) -> dict[str, Any]:
        return self.about["settings"]


def grouped(runs: Iterable[Run], ignoring: Sequence[str]) -> list[list[Run]]:
    """Runs that differ only in their seed, and in the settings to be ignored."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        settings = {key: value for key, value in run.settings.items() if key not in ignoring}
        setup = run.result.setup
        key = [setup.model, run.about.get("code"), setup.split, setup.pictures, settings]
        groups.setdefault(json.dumps(key, sort_keys=True), []).append(run)
    return list(groups.values())


@cache
def recorded_on(dataset: str) -> list[Scored]:
    """In the order in which they are made. Features are scored afresh; other results are stored."""
    found = []
    for name, recipe in RECIPES.items():
        if name.startswith(f"{dataset}/") and (about := recordings.about(name)):
            found.append(Scored(about, result_of(name), True, recipe.ablation))
    return found


class Evidence:
    """What the papers' figures and tables are drawn from, beside the recordings.

    Args:
        runs: a folder of your runs, searched to any depth. Validation runs are left out.
        data: where named data sets lie.
    """

    def __init__(self, runs: PathLike | None = None, data: PathLike | None = None) -> None:
        if runs is not None and not Path(runs).is_dir():
            raise FscilError(f"There is no folder of runs at {runs}.")
        self.folder, self.data = runs, data
        self._benchmarks: dict[str, Benchmark | None] = {}
        self.problems: list[str] = []
        """Why a run or a data set that is there could not be used."""

    @cached_property
    def runs(self) -> list[Run]:
        """Your finished runs."""
        found = {}
        for folder, _, files in sorted(os.walk(self.folder)) if self.folder else ():
            if {RECORD, RESULT} <= set(files):
                try:
                    run = Run(folder)
                    if not run.result.setup.validation:
                        found[run.about["identity"]] = run  # a copy is not a second seed
                except FscilError as error:
                    self.problems.append(str(error))
        return list(found.values())

    def runs_on(self, dataset: str, keep: Callable[[Run], bool] = lambda run: True) -> list[Run]:
        """Those of your runs on a data set that `keep` accepts."""
        return [run for run in self.runs if run.result.setup.dataset == dataset and keep(run)]

    def scored_on(self, dataset: str) -> list[Scored]:
        """The recorded results on a data set, and then yours."""
        return recorded_on(dataset) + [Scored(r.about, r.result) for r in self.runs_on(dataset)]

    def elsewhere(self, datasets: Iterable[str]) -> list[Scored]:
        """Your results on any data but these, such as a lesson's on `leaves`."""
        others = [run for run in self.runs if run.result.setup.dataset not in datasets]
        return [Scored(run.about, run.result) for run in others]

    def benchmark(self, name: str) -> Benchmark | None:
        """None where it would need a download."""
        if name not in self._benchmarks:
            self._benchmarks[name] = None
            try:
                if registry.available(name, self.data):
                    self._benchmarks[name] = registry.benchmark(
                        registry.NAMED + name, data=self.data
                    )
            except FscilError as error:
                self.problems.append(str(error))
        return self._benchmarks[name]

    def ablation(self, dataset: str, names: Sequence[str]) -> list[Run] | list[Recording]:
        """MoTiC with some switches off: the user's runs if all are there at the paper's scale."""
        runs = []
        for name in names:
            wanted = ABLATION[name].resolve("paper", dataset).model_dump(mode="json")
            runs += self.runs_on(dataset, lambda run, wanted=wanted: _is(run, wanted))[:1]  # type: ignore[misc]
        if len(runs) == len(names) and (benchmark := self.benchmark(dataset)):
            for run in runs:
                run.benchmark = benchmark
            return runs
        return [recording(f"{dataset}/{name}") for name in names]

    def best(self, dataset: str, method: str) -> Run | None:
        """The run of a method with the longest preset."""
        runs = self.runs_on(dataset, lambda run: run.about["method"] == method)
        return max(runs, key=lambda run: PRESETS.index(run.about["preset"]), default=None)


def _is(run: Run, settings: dict[str, Any]) -> bool:
    if not (run.about["built_in"] and run.result.setup.published_split):
        return False
    return run.method.model_dump(mode="json") == settings  # with any setting that is newer than it
