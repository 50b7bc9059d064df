"""Compare changes to MoTiC's `fast` preset, on a validation protocol alone.

Usage: python benchmarks/choose.py [DATASET] [--share N] [--data DIR] [--lists DIR] [--runs DIR]

Each candidate trains for `--share` of the preset's epochs, and costs about the same.
"""

import argparse

import fscil_lab as fl
from fscil_lab.allocator import keep_freed_memory
from fscil_lab.tables import Table

# Each has its changes, and what one of its epochs costs beside one of the preset's.
CANDIDATES = {
    "the preset": ({}, 1),
    "no rotations": ({"virtual": False}, 0.6),
    "no growing sizes": ({"size_schedule": (1,)}, 1.7),
    "no test zoom": ({"test_zoom": 1}, 1),
    "no AutoAugment": ({"auto_augment": "none"}, 1),
    "scale 16, λ_MoTi 1.5": ({"logit_scale": 16, "lambda_moti": 1.5}, 1),
    "λ_ssc 0.3": ({"lambda_ssc": 0.3}, 1),
    "Muon 0.07": ({"muon_lr": 0.07}, 1),
    "the released form": ({"form": "released"}, 2.3),
}


def compare(benchmark, share: float, runs=None, progress=False) -> Table:
    validation, rows = benchmark.validation(), []
    full = fl.MoTiC().resolve("fast", benchmark.name).epochs
    for name, (changes, cost) in CANDIDATES.items():
        method = fl.MoTiC(**changes, epochs=round(share * full / cost))
        run = fl.train(validation, method, "fast", runs=runs, progress=progress)
        row = {"candidate": name, "epochs": method.epochs, "seconds": run.seconds}
        for head in ("ncm", None):
            spread = fl.evaluate(run, head=head, draws=10).spread()
            row[head or "its own head"] = spread.loc["last", "mean"]
        rows.append(row)
        print(row, flush=True)
    return Table(rows).captioned(f"Last session, mean of 10 draws, one seed: {validation!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="cifar100")
    parser.add_argument("--share", type=float, default=0.2)
    parser.add_argument("--data")
    parser.add_argument("--lists")
    parser.add_argument("--runs")
    given = parser.parse_args()
    keep_freed_memory()
    benchmark = fl.benchmark(given.dataset, data=given.data, lists=given.lists)
    print(compare(benchmark, given.share, given.runs))
