import io
import json
import multiprocessing
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from conftest import ROOT

TOOLS = Path(sys.executable).parent
LIBRARY = [
    path
    for path in sorted(ROOT.glob("nbs/lib/**/[0-9]*.ipynb"))
    if ".ipynb_checkpoints" not in path.parts
]
RUNNABLE = [*LIBRARY, *sorted(ROOT.glob("nbs/tutorial*.ipynb"))]
SCREEN_LINES = 55
# Imported once, and not again for each notebook.
PRELOADED = [
    "nbdev.test", "pytest", "scipy.signal", "sklearn.ensemble", "torch._dynamo", "distributed",
    "xgboost", "matplotlib.pyplot", "pcr_study.viewer", "pcr_study.pipeline.runner",
    "pcr_study.cohorts.demo", "pcr_study.methods.topotxr.models", "pcr_study.methods.pddwi.models",
]  # fmt: skip


def failure_of(notebook):
    """What `nbdev-test` would say against a notebook, in a process that runs no other."""
    from nbdev.test import test_nb

    from pcr_study.compute.parallel import release_workers

    sys.__stderr__ = report = io.StringIO()  # where nbdev writes a cell's traceback
    passed, _ = test_nb(notebook)
    release_workers()
    return None if passed else report.getvalue() or "failed"


@pytest.fixture(scope="session")
def pool():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        yield pool


def module_of(notebook):
    """Its place in nbs/lib, without the numbers."""
    parts = [part[3:] for part in notebook.relative_to(ROOT / "nbs/lib").with_suffix("").parts]
    return ".".join(parts).replace("evaluation.evaluation", "evaluation")


@pytest.mark.parametrize("notebook", RUNNABLE, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_notebook_runs(notebook, pool):
    failure = pool.submit(failure_of, notebook).result()
    assert failure is None, failure


def test_a_notebook_that_fails_is_noticed(tmp_path, pool):
    notebook = tmp_path / "failing.ipynb"
    notebook.write_text(LIBRARY[0].read_text().replace("import sys", "assert 1 == 2"))
    assert "AssertionError" in pool.submit(failure_of, notebook).result()


def test_the_notebooks_mirror_the_package_in_the_order_of_imports():
    earlier = set()
    for notebook in LIBRARY:
        cells = ["".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"]]
        assert cells[1].removesuffix(".__init__") == f"#| default_exp {module_of(notebook)}"
        exported = "\n".join(cell for cell in cells if cell.startswith("#| export"))
        assert set(re.findall(r"from pcr_study\.(\S+) import", exported)) <= earlier, notebook
        earlier.add(module_of(notebook))


def test_shared_code_names_no_paper_but_in_its_settings():
    naming = {
        path.name
        for folder in ("pipeline", "compute")
        for path in (ROOT / "pcr_study" / folder).rglob("*.py")
        if re.search(r"(?i)topotxr|pd-?dwi|qus", path.read_text())
    }
    assert naming == {"settings.py", "configuration.py"}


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


def test_no_cell_is_longer_than_two_screens():
    for notebook in ROOT.glob("nbs/**/*.ipynb"):
        cells = json.loads(notebook.read_text())["cells"]
        assert max(len(cell["source"]) for cell in cells) <= 2 * SCREEN_LINES, notebook


def test_settings_page_is_current():
    from pcr_study.pipeline.study.configuration import settings_reference

    assert (ROOT / "docs/settings.md").read_text().endswith(settings_reference())


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("models.cnn", "SimpleITK numba pydantic matplotlib pydicom xgboost"),
        ("methods.topotxr.method, pcr_study.methods.qus.method", "torch matplotlib radiomics"),
        ("cli", "numpy pandas torch"),
    ],
)
def test_light_modules_stay_light(module, unwanted):
    code = f"import sys, pcr_study.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not set(unwanted.split()) & set(loaded.stdout.split())
