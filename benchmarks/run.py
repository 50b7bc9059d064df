"""Time the product beside a conventional way of doing the same.

Usage: python benchmarks/run.py [NAME...] [--json] [--list]

A NAME also selects every benchmark that starts with `NAME-`, unless it is one itself. Each side
runs in a process of its own, one after the other, with an empty cache. Use an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

import cases_browser
import cases_photos
import cases_sessions
import cases_training
from measure import Case, PeakMemory

CASES: dict[str, Case] = cases_training.CASES | cases_sessions.CASES | cases_photos.CASES
CASES |= cases_browser.CASES


def run_side(name: str, side: str) -> None:
    """In the child: print the seconds that a side reports, and its peak memory."""
    case = CASES[name]
    if side == "ours" and case.tuned:
        from fscil_lab.allocator import keep_freed_memory

        keep_freed_memory()
    with PeakMemory() as memory:
        seconds = getattr(case, side)()
    print(json.dumps({"seconds": seconds, "peak_mb": memory.peak_mb}))


def measure(name: str, side: str, scratch: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        folders = {"FSCIL_LAB_CACHE": cache, "BENCHMARK_INPUTS": scratch}
        command = [sys.executable, __file__, name, "--side", side]
        done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1] if done.stderr else "killed")
    return json.loads(done.stdout.splitlines()[-1])


def select(names: list[str]) -> list[str]:
    chosen = []
    for name in names:
        matches = [name] if name in CASES else [n for n in CASES if n.startswith(f"{name}-")]
        if not matches:
            sys.exit(f"Unknown benchmark {name!r}. Choose from: {', '.join(CASES)}.")
        chosen += matches
    return chosen or list(CASES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--list", action="store_true", help="say what each one times")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = select(arguments.names)
    if arguments.side:
        return run_side(names[0], arguments.side)
    if arguments.list:
        return print(*(f"{name:28} {CASES[name].about}" for name in names), sep="\n")

    rows, failed, log = [], [], sys.stderr if arguments.json else sys.stdout
    print(f"{'':28} {'seconds':>9} {'baseline':>9} {'speedup':>8} {'peak MB':>8}", file=log)
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            try:
                ours = measure(name, "ours", scratch)
                baseline = CASES[name].baseline and measure(name, "baseline", scratch)["seconds"]
            except RuntimeError as error:
                failed.append(f"{name} failed: {error}")
                continue
            speedup = baseline and baseline / ours["seconds"]
            rows.append({"name": name, "baseline_seconds": baseline, "speedup": speedup, **ours})
            against = f"{baseline:9.4f} {speedup:7.1f}x" if baseline else f"{'-':>9} {'-':>8}"
            print(
                f"{name:28} {ours['seconds']:9.4f} {against} {ours['peak_mb']:8.0f}",
                file=log,
                flush=True,
            )
    if arguments.json:
        print(json.dumps(rows, indent=1))
    if failed:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
