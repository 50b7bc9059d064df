"""Making the recordings that ship in `data/`."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fscil_lab import storage
from fscil_lab.analysis import layer_cka
from fscil_lab.datasets.benchmark import Benchmark
from fscil_lab.encoders import History
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.evaluation.leaks import check_no_leak, with_pictures
from fscil_lab.features.recording_files import record, record_frozen, write_about
from fscil_lab.features.recordings import CKA, is_sweep
from fscil_lab.papers.recipes import ABLATION, FROZEN, LAMBDAS, RECIPES, Recipe, open_benchmark
from fscil_lab.paths import PathLike
from fscil_lab.runs.models import encoder_of, open_model
from fscil_lab.runs.run import Run
from fscil_lab.runs.sweeps import sweep
from fscil_lab.runs.train import train
from fscil_lab.training.runtime import Runtime

NAMES = (*RECIPES, *FROZEN, CKA)


def _commit() -> str:
    """Of the checkout that this code runs from."""
    describe = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(describe, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "not known"


@dataclass(frozen=True)
class Recorder:
    out: Path
    data: PathLike | None = None
    lists: PathLike | None = None
    runs: PathLike | None = None

    def missing(self) -> list[str]:
        return [name for name in NAMES if not (self.out / f"{name}.json").exists()]

    def make(
        self,
        name: str,
        source: PathLike | None = None,
        credit: str | None = None,
        hardware: str | None = None,
    ) -> None:
        """Train the named recipe, or take its encoder from a run or a file, and record it."""
        check_choice("recording", name, NAMES)
        dataset, path = name.partition("/")[0], self.out / f"{name}.json"
        command = f"fscil-lab record {name} --out data"
        if dataset == "plantvillage":
            command += " --data DIR" + " --lists LISTS" * bool(self.lists)
        recipe = RECIPES.get(name)
        benchmark = open_benchmark(dataset, recipe.base if recipe else None, self.data, self.lists)
        origin = {"credit": "fscil_lab", "commit": _commit(), "command": command}
        if name in FROZEN:
            origin["hardware"] = str(Runtime.pick())
            return record_frozen(self.out / name, path.stem, FROZEN[name], benchmark, origin)
        if recipe is None:
            matrices = layer_cka([f"cifar100/{model}" for model in ABLATION], benchmark)
            return matrices.save(path, command)
        if is_sweep(name):
            return self._sweep(recipe, benchmark, path, origin)

        model = open_model(source or train(benchmark, recipe.method, recipe.preset, runs=self.runs))
        encoder = encoder_of(model)
        check_no_leak(encoder.history, benchmark)
        about: dict[str, Any]
        if isinstance(model, Run):
            result = storage.stamped("result", model.result.to_dict())
            about = {**model.about, **origin, "result": result}
        elif credit and hardware:
            method = recipe.method.resolve(recipe.preset, dataset)
            about = {
                "method": method.name,
                "preset": recipe.preset,
                "settings": method.model_dump(mode="json"),
                "hardware": hardware,
                "credit": credit,
                "curves": {"epoch": []},
                "command": f'{command} --encoder data/{name}.safetensors --credit "{credit}" '
                f'--hardware "{hardware}"',
            }
            scale = f"{recipe.preset} recipe, {method.epochs} epochs, trained by {credit}"
            encoder.history = History(method.label, scale=scale)
        else:
            raise FscilError("A bare encoder file needs --credit (who trained it) and --hardware.")
        if recipe.weights:
            encoder.history = with_pictures(encoder.history, benchmark)
            record(self.out / name, encoder, benchmark, about, extras=name == "cifar100/motic")
        else:
            write_about(self.out / name, about)

    def _sweep(self, recipe: Recipe, benchmark: Benchmark, path: Path, origin: dict) -> None:
        grid, how = {"lambda_moti": LAMBDAS}, (recipe.preset, recipe.seeds)
        made = sweep(benchmark, recipe.method, grid, *how, out=self.runs, validate=False)
        if made.failures:
            raise FscilError(f"Nothing was recorded, as a run failed: {made.failures[0]}")
        first = made.runs[0]
        made.save(path, settings=first.settings, hardware=first.about["hardware"], **origin)
