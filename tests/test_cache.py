import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT

from pcr_study.errors import InputError
from pcr_study.pipeline import fingerprint
from pcr_study.compute.cache import Cache
from pcr_study.methods.topotxr.cycles import measure_cycles
from pcr_study.methods.topotxr.models import topotxr_models
from pcr_study.pipeline.opening import open_study
from pcr_study.compute.parallel import Workers
from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.compute.storage import is_intact, load_archive, save_archive


def content(path):
    if path.read_text() == "bad":
        raise InputError("unreadable")
    return {"text": path.read_text()}


def test_a_changed_file_is_never_answered_from_the_cache(tmp_path):
    path = tmp_path / "scan"
    for text in ("one", "two"):
        path.write_text(text)
        os.utime(path, (0, 0))
        assert Cache(tmp_path / "cache", Workers(1)).call(content, path)["text"] == text
        time.sleep(0.02)


def test_any_damaged_byte_is_noticed_or_harmless(tmp_path):
    path, tree = tmp_path / "entry.npz", {"name": "a", "picture": bytes(range(40))}
    save_archive(path, tree)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :])
        assert not is_intact(path) or load_archive(path) == tree, place


def test_all_failures_are_named_and_the_rest_is_kept(tmp_path):
    for name, text in {"a": "bad", "b": "good", "c": "bad"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"(?s)a: unreadable.*c: unreadable"):
        Cache(tmp_path, Workers(1)).map(
            content, {name: [tmp_path / name] for name in "abc"}, "Reading"
        )
    assert len(list(tmp_path.glob("content/*"))) == 1


def test_code_counts_however_indirectly_it_is_used(monkeypatch):
    def digests():
        fingerprint.code_digest.cache_clear()
        return [
            fingerprint.code_digest(f"pcr_study.pipeline.{name}")
            for name in ("cycles", "ultrasound")
        ]

    before = digests()
    monkeypatch.setitem(fingerprint._SOURCES, "pcr_study.topology.reduction", "changed")
    after = digests()
    monkeypatch.undo()
    assert after[0] != before[0] and after[1] == before[1] and digests() == before


def test_a_setting_recomputes_only_what_depends_on_it(tmp_path):
    simulate_cohort(tmp_path / "cohort", patients=1, modalities=["dce"])

    def files(*overrides):
        study = open_study(tmp_path / "cohort", tmp_path / "results", overrides=overrides)
        return *measure_cycles(study).values(), topotxr_models(study)[0].inputs.iloc[0, 0]

    plain = files()
    assert files("cnn.epochs=3", "dwi.split_b=50") == plain
    assert [new == old for new, old in zip(files("cnn.spacing_mm=5"), plain, strict=True)] == [
        True,
        False,
    ]
    assert not set(files("masking.floor=0.1")) & set(plain)


def test_a_cluster_that_loses_a_worker_gives_the_same_tables(tmp_path, command):
    from distributed import Client

    simulate_cohort(tmp_path / "cohort", modalities=[])
    arguments = ["run", tmp_path / "cohort", "--set", "evaluation.repeats=10", "--out"]
    dask, file = shutil.which("dask", path=Path(sys.executable).parent), tmp_path / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", file]
    starts = [
        ["scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"],
        *[["worker", "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    processes = [
        subprocess.Popen([dask, *start, *shared], cwd=ROOT, stderr=subprocess.DEVNULL)
        for start in starts
    ]
    try:
        with Client(scheduler_file=str(file), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            remote = [*arguments, tmp_path / "remote", "--scheduler", client.scheduler.address]
            run = subprocess.Popen([Path(sys.executable).with_name("pcr-study"), *remote])
            processes.append(run)
            while len(list(tmp_path.glob("remote/cache/fit/*.npz"))) < 12 and run.poll() is None:
                time.sleep(0.02)
            processes[1].send_signal(signal.SIGKILL)
            assert len(list(tmp_path.glob("remote/cache/fit/*.npz"))) < 60, "it was killed mid-run"
            assert run.wait(300) == 0 and len(client.scheduler_info()["workers"]) == 1
    finally:
        for process in processes:
            process.kill()
    command(*arguments, tmp_path / "local")
    tables = (
        pd.read_csv(tmp_path / name / "tables/predictions.csv") for name in ("local", "remote")
    )
    pd.testing.assert_frame_equal(*tables, check_exact=True)
