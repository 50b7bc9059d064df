"""Everything that needs a GPU, most valuable first, in resumable turns of under ten minutes.

Usage: python benchmarks/gpu.py [--data DIR] [--plantvillage DIR --lists DIR] [--minutes N]

Repeat the command until it prints "All done"; until then it exits with status 3. Each step leaves
its report in the runs folder. `--rehearse` goes through all of it on any machine, at smoke size.
"""

import argparse
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import choose

import fscil_lab as fl
from fscil_lab import storage
from fscil_lab.papers.items import FOUR, PROJECTED, SWITCHED, TEACHERS
from fscil_lab.papers.recipes import ABLATION, LAMBDAS, open_benchmark
from fscil_lab.runs.stages import seeded_network
from fscil_lab.training.callbacks import ProgressBar, Stopped
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.trainer import Trainer


class Steps:
    """Each public method is a step, in order, and returns its report."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.callback = arguments, ProgressBar()
        self.cifar = fl.benchmark("name:cifar100", data=arguments.data)

    def _preset(self, name: str) -> str:
        return "smoke" if self.arguments.rehearse else name

    def _sweep(self, methods, grid=None, preset="paper", seeds=1, benchmark=None):
        how = {"out": self.arguments.runs, "validate": False, "progress": self.callback}
        made = fl.sweep(benchmark or self.cifar, methods, grid, self._preset(preset), seeds, **how)
        if made.failures:
            sys.exit("\n".join(made.failures))
        return made

    def eager_against_graphed(self) -> str:
        """The same three epochs three ways. Their losses should agree closely."""
        method = fl.MoTiC(epochs=3).resolve(self._preset("paper"), "cifar100")
        benchmark, lines = self.cifar.subset(method.train_images), []
        ways = {
            "eager": (False, False),
            "graphed": (False, True),
            "compiled, graphed": (True, True),
        }
        for name, (compiled, graphed) in ways.items():
            runtime = replace(
                Runtime.pick(), compile=compiled and not self.arguments.rehearse, graph=graphed
            )
            network = seeded_network(method, benchmark.protocol.base, 0)
            log = Trainer(runtime, 0, self.callback).fit(network, method, benchmark, benchmark.base)
            lines.append(f"{name} on {runtime}: {log.seconds / 3:.2f} s an epoch")
            lines.append(f"  after {log.compile_seconds:.0f} s of set-up; {log.latest()}")
        return "\n".join(lines)

    def step_time(self) -> str:
        return self._time("train-step")

    def _time(self, name: str) -> str:
        name = "start-import" if self.arguments.rehearse else name
        return subprocess.check_output(
            [sys.executable, Path(__file__).with_name("run.py"), name], text=True
        )

    def recordings(self) -> str:
        names = list(ABLATION)[::-1]  # motic first
        runs = self._sweep([ABLATION[name] for name in names]).runs
        commands = [
            f'fscil-lab record cifar100/{name} --out data --encoder "{run.folder}"'
            for name, run in zip(names, runs, strict=True)
        ]
        return "\n".join([*map(repr, runs), *commands, "fscil-lab record cifar100/cka --out data"])

    def lambda_moti(self) -> str:
        return repr(self._sweep("motic", {"lambda_moti": LAMBDAS}))

    def table_4(self) -> str:
        return repr(self._sweep(SWITCHED + PROJECTED))

    def plantvillage(self) -> str | None:
        """SSFE-Net's Tables 3, 6 and 9."""
        if not (data := self.arguments.plantvillage):
            return None
        tables = [(None, [*FOUR, fl.Baseline(), fl.MoTiC()]), (None, TEACHERS), (20, FOUR[2:])]
        reports = []
        for base, methods in tables:
            benchmark = open_benchmark("plantvillage", base, data, self.arguments.lists)
            reports.append(repr(self._sweep(list(methods), benchmark=benchmark)))
        return "\n".join(reports)

    def step_time_84(self) -> str:
        return self._time("train-step-motic-84")

    def step_time_224(self) -> str:
        return self._time("train-step-ssfe-224")

    def choose_presets(self) -> str:
        if self.arguments.rehearse:
            choose.CANDIDATES = {"rehearsal": ({"train_images": 8, "test_images": 5}, 56)}
        runs = self.arguments.runs / "validation"
        return repr(choose.compare(self.cifar, 1, runs, self.callback))

    def fast(self) -> str:
        return self._with_both_heads("fast")

    def best(self) -> str:
        return self._with_both_heads("best")

    def _with_both_heads(self, preset: str) -> str:
        made = self._sweep("motic", preset=preset, seeds=3)
        plain = fl.compare([fl.evaluate(run, head="ncm") for run in made.runs])
        return "\n".join(map(repr, [made, *made.runs, plain]))

    def rivals(self) -> str:
        names = ["closer", "cec", "sppr", "finetune", "pass", "fact", "savc", "icarl", "ncfscil"]
        return repr(self._sweep([*names, "joint"]))

    def transformers(self) -> str:
        """ViT-B, frozen and then tuned on all the base images, under one head."""
        methods = [fl.LoRA(epochs=0), fl.LoRA(), fl.LoRAMoTiC()]
        return repr(self._sweep(methods))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--plantvillage", help="its data folder")
    parser.add_argument("--lists", help="SSFE-Net's lists of PlantVillage's training images")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    arguments.runs /= "rehearsal" if arguments.rehearse else ""

    steps = Steps(arguments)
    alarm = threading.Timer(60 * arguments.minutes, steps.callback.stop.set)
    alarm.daemon = True
    alarm.start()
    try:
        for name in (name for name in vars(Steps) if not name.startswith("_")):
            path = arguments.runs / f"report-{name}.txt"
            if not path.exists():
                if steps.callback.stop.is_set():
                    raise Stopped
                report = getattr(steps, name)()
                print(f"== {name}\n{report or 'Left out: its data was not given.'}", flush=True)
                if report:
                    storage.write_bytes(path, report.encode())
    except Stopped:
        print(f"Time is up, in {name}. Repeat the command to go on.")
        sys.exit(3)
    print("All done.")


if __name__ == "__main__":
    main()
