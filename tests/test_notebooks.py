import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import ROOT

from pcr_study.pipeline.study.configuration import settings_reference

TOOLS = Path(sys.executable).parent
RUNNABLE = [*sorted(ROOT.glob("nbs/lib/**/[0-9]*.ipynb")), ROOT / "nbs/tutorial.ipynb"]
RUNNABLE = [path for path in RUNNABLE if ".ipynb_checkpoints" not in path.parts]


@pytest.fixture(scope="module")
def outcomes(request):
    """The chosen notebooks' runs, started two at a time."""
    chosen = [
        item.callspec.params["notebook"]
        for item in request.session.items
        if item.originalname == "test_notebook_runs"
    ]
    with ThreadPoolExecutor(2) as pool:
        yield {
            path: pool.submit(
                subprocess.run,
                [TOOLS / "nbdev-test", path],
                capture_output=True,
                text=True,
                cwd=ROOT,
            )
            for path in chosen
        }
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("notebook", RUNNABLE, ids=lambda path: path.stem)
def test_notebook_runs(notebook, outcomes):
    done = outcomes[notebook].result()
    assert done.returncode == 0 and "Success." in done.stdout, done.stdout + done.stderr


def test_exports_match_the_notebooks(tmp_path):
    shutil.copytree(ROOT / "nbs/lib", tmp_path / "nbs/lib")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(
        ROOT / "pcr_study",
        tmp_path / "pcr_study",
        ignore=lambda _, names: [
            name for name in names if name != "__init__.py" and ("." in name or name[0] == "_")
        ],
    )
    subprocess.run([TOOLS / "nbdev-export"], cwd=tmp_path, check=True)
    exported, committed = (
        {str(path.relative_to(root)): path.read_text() for path in root.glob("pcr_study/**/*.py")}
        for root in (tmp_path, ROOT)
    )
    assert exported == committed


@pytest.mark.parametrize(
    "notebook", sorted(ROOT.glob("nbs/study/*.ipynb")), ids=lambda path: path.stem
)
def test_study_notebook_has_parameters_and_no_outputs(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    assert sum("parameters" in cell["metadata"].get("tags", []) for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells)


def test_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text().endswith(settings_reference())


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("models.cnn", "SimpleITK numba pydantic matplotlib pydicom xgboost"),
        ("pipeline.cli", "numpy pandas torch"),
    ],
)
def test_light_modules_stay_light(module, unwanted):
    code = f"import sys, pcr_study.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not set(unwanted.split()) & set(loaded.stdout.split())
