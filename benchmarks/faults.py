"""Kill, interrupt, starve and damage a run. Resumed, it must give an undisturbed run's tables."""

import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from common import command, report

from pcr_study.cohorts.simulation import simulate_cohort

SMALL = ["boosting.candidates=1", "boosting.trees=10", "evaluation.shuffles=1"]


def start(home, out, *options, **popen):
    settings = [part for setting in SMALL for part in ("--set", setting)]
    line = command("run", home / "cohort", "--out", home / out, *settings, *options)
    return subprocess.Popen(
        line,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **popen,
    )


def finish(process):
    output = process.communicate()[0]
    assert "Traceback" not in output, output
    return process.returncode, output


def tables(folder):
    return {path.name: path.read_bytes() for path in folder.glob("tables/*")}


def looks_current(folder):
    return (folder / "report.html").exists()


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for each in [
            *psutil.Process(process.pid).children(recursive=True),
            psutil.Process(process.pid),
        ]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.communicate()


def wait_for_stage(process, stage):
    while stage not in (line := process.stdout.readline()):
        assert line, "the run ended early"


def main(home):
    rng = np.random.default_rng(0)
    simulate_cohort(home / "cohort", patients=16, modalities=["dwi"])
    started = time.perf_counter()
    assert finish(start(home, "clean"))[0] == 0
    duration, expected = time.perf_counter() - started, tables(home / "clean")

    def resumes(out, *options):
        return finish(start(home, out, *options))[0] == 0 and tables(home / out) == expected

    for moment in np.sort(rng.uniform(0.03, 0.6, 20)) * duration:
        process = start(home, "killed")
        time.sleep(moment)
        kill(process)
        (home / "killed/tables/scores.csv").unlink(
            missing_ok=True
        )  # or a finished run would end the trial
    report("Killed 20 times at random moments, then resumed: same tables", resumes("killed"))

    process = start(home, "out")
    wait_for_stage(process, "[3/")
    time.sleep(8)
    os.killpg(process.pid, signal.SIGINT)
    code, _ = finish(process)
    report("Ctrl-C: exit code; a report is left", f"{code}; {looks_current(home / 'out')}")

    def small_files():  # a write past the limit fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    code, output = finish(start(home, "out", preexec_fn=small_files))
    report("Writes fail: exit code; message", f"{code}; {output.strip().splitlines()[-1]}")

    first = start(home, "out", "--jobs", "1")
    wait_for_stage(first, "[1/")
    code, output = finish(start(home, "out"))
    report("A second run at once: exit code; refused", f"{code}; {'Another run' in output}")
    report(
        "Resumed after all three, with --jobs 1: same tables",
        finish(first)[0] == 0 and tables(home / "out") == expected,
    )

    entries = sorted(home.glob("out/cache/*/*.npz"))
    for path in rng.choice(entries, 20, replace=False):
        content = bytearray(path.read_bytes())
        content[len(content) // 3] ^= 255
        path.write_bytes(content[: rng.choice([len(content), 50])])
    (home / "out/cache/checksums.json").write_text("{damaged")
    shutil.rmtree(home / "out/figures")
    for name in ("patients.csv", "scans.csv"):
        header, *rows = (home / "cohort" / name).read_text().splitlines()
        (home / "cohort" / name).write_text("\n".join([header, *rng.permutation(rows)]))
    report("20 damaged cache entries, and the rows shuffled: same tables", resumes("out"))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
