import io
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from pcr_study.cli import main

pytest_plugins = ["small_study"]
ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each core runs tests of its own, so a study's workers would only add their imports.
os.environ.update(LOKY_MAX_CPU_COUNT="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a run of the study stay in one process, which makes it once."""
    for item in items:
        if shared := {"home", "own", "out"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(min(shared)))


def two_workers():
    """Within this, a study may use two processes."""
    return mock.patch.dict(os.environ, LOKY_MAX_CPU_COUNT="2")


def program(name):
    """The path of a program that a test needs. `.ci/run` installs them all."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def command(*arguments, code=0):
    """Runs `pcr-study` in this process, checks its exit code, and returns what it said."""
    said = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["pcr-study", *map(str, arguments)]),
        redirect_stdout(said),
        redirect_stderr(said),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == code, said.getvalue()
    return said.getvalue()


def fresh_command(*arguments):
    """The same in a process of its own, as a user would."""
    program = Path(sys.executable).with_name("pcr-study")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PCR_STUDY_DATA", ROOT / "../shared/data")).resolve()
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set PCR_STUDY_DATA")
    return folder


@pytest.fixture(scope="session")
def series(data):
    """The folder of one series of ISPY1_1002, by its number."""
    return lambda number: next(data.glob(f"dce/ispy1_1002_tcia_dicom/*/*/{number}.0*"))
