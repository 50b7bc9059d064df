"""Compare candidates for the `fast` and `best` presets, on CIFAR-100's validation protocol alone.

Usage: python benchmarks/choose.py [--full] [--data DIR] [--runs DIR]

By default it runs at a scale that a CPU allows. `--full` uses all images at 32 pixels.
"""

import argparse

import fscil_lab as fl
from fscil_lab.allocator import keep_freed_memory
from fscil_lab.tables import Table

SMALL = {"image_size": 16, "stored_size": 32, "train_images": 100, "queue_size": 4096}
START = {"form": "paper", "optimizer": "muon", "muon_lr": 0.03, "schedule": "linear", "epochs": 30}
# The released form costs 2.3 times as much an epoch, so its rows have that many fewer.
CANDIDATES = {
    "one query, Muon 0.03, linear": {},
    "SGD, cosine": {"optimizer": "sgd", "schedule": "cosine"},
    "Muon 0.06": {"muon_lr": 0.06},
    "Muon 0.015": {"muon_lr": 0.015},
    "no AutoAugment": {"auto_augment": "none"},
    "released form": {"form": "released", "epochs": 13},
    "lambda_moti 1": {"lambda_moti": 1},
    "scale 16": {"scale": 16, "lambda_moti": 1},
    "key momentum 0.99": {"key_momentum": 0.99},
    "long: one query": {"epochs": 69},
    "long: released form": {"form": "released"},
}


def compare(full: bool, data=None, runs=None, progress=False) -> Table:
    validation, rows = fl.benchmark("name:cifar100", data=data).validation(), []
    for name, changes in CANDIDATES.items():
        settings = START | changes
        settings |= {"epochs": 2 * settings["epochs"]} if full else SMALL
        run = fl.train(validation, fl.MoTiC(**settings), "paper", runs=runs, progress=progress)
        row = {"candidate": name, "epochs": settings["epochs"], "seconds": run.seconds}
        for head, mirror in (("ncm", False), ("bayes", True)):
            spread = fl.evaluate(run, head=head, mirror=mirror, draws=10).spread()
            row[head + " + mirror" * mirror] = spread.loc["last", "mean"]
        rows.append(row)
        print(row, flush=True)
    return Table(rows).captioned(f"Last session, mean of 10 draws, one seed: {run.benchmark!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--data")
    parser.add_argument("--runs")
    keep_freed_memory()
    print(compare(**vars(parser.parse_args())))
