import json
import os
import subprocess
import sys
import threading
import time

import pytest
import torch
from helpers import cli

import fscil_lab as fl
from fscil_lab.runs.sweep_result import Sweep

LOSS = """
import fscil_lab as fl
class Mine(fl.Baseline):
    weight: float = 1.0
    def losses(self, batch):
        if self.weight < 0:
            raise RuntimeError("a negative weight")
        return super().losses(batch) | {"size": self.weight * batch.features.abs().mean()}
"""


def sweep(leaves, method, grid=None, **options):
    return fl.sweep(
        leaves, method, grid, "smoke", **{"progress": False, "validate": False} | options
    )


def test_finished_runs_are_kept_and_an_edited_loss_retrains(leaves, tmp_path):
    file, out = tmp_path / "idea.py", tmp_path / "runs"

    def stamps():
        return {path: path.stat().st_mtime_ns for path in out.glob("*/result.json")}

    file.write_text(LOSS)
    first = sweep(leaves, [f"{file}:Mine", "baseline"], out=out)
    before = stamps()
    assert sweep(leaves, [f"{file}:Mine", "baseline"], out=out).records == first.records
    assert stamps() == before
    file.write_text(LOSS.replace(".abs()", ".exp()"))
    edited = sweep(leaves, [f"{file}:Mine", "baseline"], out=out)
    assert len(stamps()) == 3
    assert before.items() <= stamps().items()
    assert edited.records[0] != first.records[0]
    assert Sweep.load(out / "sweep.json").records == edited.records


def test_failed_run_does_not_stop_the_rest(tmp_path):
    (tmp_path / "idea.py").write_text(LOSS)
    arguments = (
        "--method idea.py:Mine --preset smoke --grid weight=-1,1 --no-validate --out runs --json"
    )
    done = cli("sweep", "leaves", *arguments.split(), cwd=tmp_path)
    failed, finished = json.loads(done.stdout)
    reason, place = failed["error"].splitlines()
    assert (done.returncode, reason) == (1, "RuntimeError: a negative weight")
    assert place.endswith('line 7: raise RuntimeError("a negative weight")')
    assert finished["point"] == {"weight": 1.0}
    assert "last" in finished


def test_unknown_key_is_refused_before_any_work(leaves, tmp_path):
    with pytest.raises(fl.FscilError, match="Did you mean gamma"):
        sweep(leaves, "ssfe", {"alpha": [0, 1], "gama": [0]}, out=tmp_path)
    with pytest.raises(fl.FscilError, match="10,000 runs"):
        sweep(leaves, "ssfe", {"alpha": range(1000), "beta": range(1000)}, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_table_ranks_by_validation_and_pairs_by_seed():
    scores = {0: [(50, 60), (52, 70)], 1: [(55, 59), (57, 69)]}
    records = [
        {"method": "M", "point": {"x": x}, "seed": seed, "validation": validation, "last": last}
        for x, runs in scores.items()
        for seed, (validation, last) in enumerate(runs)
    ]
    table = Sweep("data", "scale", records).table()
    assert table["x"].tolist() == [1, 0]
    assert table["Last"].tolist() == ["64.00 ± 63.53", "65.00 ± 63.53"]  # t = 12.706, error 5
    assert table["Last vs first"].fillna("").tolist() == ["-1.00 ± 0.00", ""]


def test_validation_runs_see_no_test_image(leaves, tmp_path):
    made = sweep(leaves, "motic", {"lambda_moti": [0, 4]}, out=tmp_path, validate=True)
    runs = [fl.Run(path.parent) for path in tmp_path.glob("validation/*/result.json")]
    assert sorted(run.result.last for run in runs) == sorted(r["validation"] for r in made.records)
    assert set(runs[0].benchmark.used_rows()) <= set(leaves.base)


def test_cluster_that_loses_a_worker_gives_the_local_table(leaves, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "idea.py").write_text(LOSS)
    method, grid = f"{tmp_path}/idea.py:Mine", {"weight": [0, 1, 2], "epochs": [12]}
    local = sweep(leaves, method, grid, seeds=2, out=tmp_path / "local")

    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.LocalCluster(**options) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "OMP_WAIT_POLICY": "passive"}
        caches = [tmp_path / f"worker {number}" for number in range(2)]  # no disk is shared
        workers = [
            subprocess.Popen(command, env=os.environ | threads | {"FSCIL_LAB_CACHE": str(c)})
            for c in caches
        ]

        def kill_the_first_in_mid_run():
            while workers[0].poll() is None and not list(caches[0].glob("runs/*/run.json")):
                time.sleep(0.005)
            workers[0].kill()

        try:
            cluster.wait_for_workers(2, timeout=120)
            threading.Thread(target=kill_the_first_in_mid_run, daemon=True).start()
            remote = sweep(
                leaves,
                method,
                grid,
                seeds=2,
                out=tmp_path / "remote",
                scheduler=cluster.scheduler_address,
            )
            assert workers[0].poll() is not None
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert not list(caches[0].glob("runs/*/result.json"))
    assert remote.records == local.records
    assert remote.table().equals(local.table())
