"""What there is to draw from: the user's runs, the recordings, and the data on this machine."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fscil_lab.data import registry
from fscil_lab.data.benchmark import Benchmark
from fscil_lab.errors import FscilError
from fscil_lab.features.recordings import Recording, recording
from fscil_lab.methods.presets import PRESETS
from fscil_lab.papers.record import ABLATION
from fscil_lab.paths import PathLike
from fscil_lab.runs.run import RECORD, RESULT, Run

SWITCHES = ("ssc", "moti", "projector", "virtual")


def grouped(runs: Iterable[Run], ignoring: Sequence[str] = ()) -> list[list[Run]]:
    """Runs that differ only in their seed, and in the settings to be ignored."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        settings = {key: value for key, value in run.settings.items() if key not in ignoring}
        key = [run.about["title"], run.about["code"], run.result.setup.split, settings]
        groups.setdefault(json.dumps(key, sort_keys=True), []).append(run)
    return list(groups.values())


class Evidence:
    """`runs` is searched to any depth. Validation runs are left out: they report nothing."""

    def __init__(self, runs: PathLike | None = None, data: PathLike | None = None) -> None:
        if runs is not None and not Path(runs).is_dir():
            raise FscilError(f"There is no folder of runs at {runs}.")
        self.folder, self.data = runs, data
        self._benchmarks: dict[str, Benchmark | None] = {}
        self.problems: list[str] = []
        """Why a run or a data set that is there could not be used."""

    @cached_property
    def runs(self) -> list[Run]:
        found = {}
        for folder, _, files in sorted(os.walk(self.folder)) if self.folder else ():
            if {RECORD, RESULT} <= set(files):
                try:
                    run = Run(folder)
                    if not run.result.setup.data.endswith(" validation"):
                        found[run.about["identity"]] = run  # a copy is not a second seed
                except FscilError as error:
                    self.problems.append(str(error))
        return list(found.values())

    def runs_on(self, dataset: str, keep: Callable[[Run], bool] = lambda run: True) -> list[Run]:
        return [run for run in self.runs if run.result.setup.dataset == dataset and keep(run)]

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
    return run.about["built_in"] and run.settings == settings and run.result.setup.published_split
