"""Runs on a Dask scheduler that the test starts on this machine."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, command
from distributed import Client

from pcr_study.cohorts.simulation import simulate_cohort

TOOLS = Path(sys.executable).parent
QUICK = ["--set", "boosting.candidates=1", "--set", "boosting.trees=10", "--only", "pddwi"]


@pytest.fixture
def start():
    """Starts programs, and kills them afterwards."""
    processes = []

    def started(program, *arguments, **options):
        processes.append(subprocess.Popen([TOOLS / program, *arguments], cwd=ROOT, **options))
        return processes[-1]

    yield started
    for process in processes:
        process.kill()


def test_a_cluster_that_queues_and_loses_workers_gives_the_same_tables(tmp_path, start):
    cohort = tmp_path / "cohort"
    simulate_cohort(cohort, patients=16, modalities=["dwi"])
    pd.read_csv(cohort / "patients.csv").assign(pcr=[0, 1] * 8).to_csv(
        cohort / "patients.csv", index=False
    )
    file = tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", file]
    quiet = {"stderr": subprocess.DEVNULL}
    start("dask", "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", *local, **quiet)
    with Client(scheduler_file=str(file), timeout=60) as client:
        remote = ["--scheduler", client.scheduler.address]
        arguments = ["run", cohort, *QUICK, *remote, "--out", tmp_path / "remote"]
        run = start("pcr-study", *arguments, stderr=subprocess.PIPE, text=True)
        assert any("no workers yet" in line for line in run.stderr)
        workers = [
            start("dask", "worker", "--nthreads", "1", "--no-nanny", *local, **quiet)
            for _ in range(2)
        ]

        def fits():
            return len(list(tmp_path.glob("remote/cache/fit/*.npz")))

        while fits() < 12 and run.poll() is None:
            time.sleep(0.02)
        workers[0].send_signal(signal.SIGKILL)
        assert fits() < 60, "it was killed mid-run"
        assert run.wait(300) == 0, run.stderr.read()
        assert len(client.scheduler_info()["workers"]) == 1
        simulate_cohort(tmp_path / "new", patients=1, seed=1, modalities=["dwi"])
        command("predict", tmp_path / "remote", tmp_path / "new", *remote)
    command("run", cohort, *QUICK, "--out", tmp_path / "local")
    command("predict", tmp_path / "local", tmp_path / "new")
    for ending in ("", "-new"):
        tables = [
            (tmp_path / f"{name}{ending}/tables/predictions.csv").read_text()
            for name in ("local", "remote")
        ]
        assert "pddwi" in tables[0] and tables[0] == tables[1]
