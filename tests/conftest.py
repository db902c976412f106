import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["small_study"]
ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def program(name):
    """The path of a program that a test needs. `.ci/run` installs them all."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def command():
    """Runs `pcr-study` in a fresh process, and checks its exit code."""

    def run(*arguments, code=0):
        program = [sys.executable, "-c", "from pcr_study.cli import main; main()"]
        done = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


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
