"""A user's own models and methods, as docs/own_models.md shows them."""

import os
import re
import shutil

import pandas as pd
import pytest
from conftest import ROOT, command, fresh_command
from sklearn.linear_model import LogisticRegression

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.errors import InputError
from pcr_study.pipeline.evaluation import Model
from pcr_study.pipeline.predicting import predict
from pcr_study.pipeline.runner import run_study
from pcr_study.pipeline.saved_models import load_models

MODELS, METHOD = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/own_models.md").read_text())
STACKS = {"enhancement/logistic + receptors", "enhancement/forest + receptors", "all methods"}


def table(results, name):
    return pd.read_csv(results / f"tables/{name}.csv")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    own = tmp_path_factory.mktemp("own")
    simulate_cohort(own / "cohort", patients=18, modalities=["dce"])
    patients = pd.read_csv(own / "cohort/patients.csv").assign(pcr=[0, 1] * 9)
    patients.to_csv(own / "cohort/patients.csv", index=False)
    (own / "my_models.py").write_text(MODELS)
    (own / "cohort/models.py").write_text("raise SystemExit('a cohort folder ran code')")
    command(
        "run",
        own / "cohort",
        "--out",
        own / "results",
        "--only",
        "clinical",
        "--with",
        own / "my_models.py",
    )
    return own


def test_they_share_the_folds_and_reach_every_table(own):
    results = own / "results"
    predictions = table(results, "predictions")
    assert set(predictions.query("method == 'enhancement'")["model"]) == {"logistic", "forest"}
    assert set(predictions.query("method == 'fusion'")["model"]) == STACKS
    assert predictions.groupby("patient_id")["fold"].nunique().max() == 1
    gains = table(results, "gains").set_index("Model")["Gain over receptors"]
    assert gains[["enhancement/logistic", "enhancement/forest"]].notna().all()
    assert "enhancement/forest" in table(results, "main_metrics")
    assert "enhancement" in set(table(results, "scores")["method"])


def test_what_the_format_cannot_hold_is_not_saved_and_the_report_says_so(own):
    saved = {str(model.key) for model in load_models(own / "results") if model.method != "clinical"}
    assert saved == {"enhancement/logistic", "fusion/enhancement/logistic + receptors"}
    report = (own / "results/report.html").read_text()
    assert "enhancement/forest is not saved" in report
    assert "fusion/all methods is not saved: it contains enhancement/forest" in report


def test_a_saved_one_scores_new_patients_with_its_file(own):
    simulate_cohort(own / "new", patients=2, seed=1, modalities=["dce"])
    arguments = own / "results", own / "new"
    without = predict(*arguments, jobs=1).query("method == 'enhancement'")
    assert without["probability"].isna().all() and without["note"].str.contains("--with").all()
    scored = predict(*arguments, models=own / "my_models.py", jobs=1)
    assert scored["probability"].between(0, 1).all()


def test_the_next_run_keeps_them(own, tmp_path):
    results = shutil.copytree(own / "results", tmp_path / "results")
    for models in (own / "my_models.py", None):
        told = []
        run_study(own / "cohort", results, only=["clinical"], models=models, tell=told.append)
        assert "nothing was recomputed" in told[-1]
    (results / "figures/comparison_forest.png").unlink()
    unused = results / "cache/fit/unused.0.npz"
    unused.touch()
    run_study(own / "cohort", results, only=["clinical"])
    assert not unused.exists() and any(results.glob("cache/own_measurement/*"))
    assert "enhancement/forest" in set(table(results, "gains")["Model"])
    assert "enhancement/logistic" in {str(model.key) for model in load_models(results)}
    run_study(own / "cohort", results, only=["clinical"], models=own / "my_models.py")
    assert "fusion/all methods" in set(table(results, "gains")["Model"])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def models(study:", "SyntaxError"),
        ("model = 1", r"must define models\(study\)"),
        ("def models(study):\n    return study.nothing", r"AttributeError \(mine.py, line 2\)"),
        ("def models(study):\n    return [1]", "list of Model"),
    ],
)
def test_a_mistake_in_the_file_is_one_message_and_changes_nothing(own, tmp_path, code, message):
    before = (own / "results/run.json").read_text()
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=message):
        run_study(own / "cohort", own / "results", models=tmp_path / "mine.py")
    assert (own / "results/run.json").read_text() == before


def test_unusable_models_are_all_named(own):
    def models(study):
        ages = study.cohort.patients[["age"]]
        return [
            Model("clinical", "receptors", ages, LogisticRegression()),
            Model("mine", "numbered", ages.reset_index(drop=True), LogisticRegression()),
            Model("mine", "array", ages.to_numpy(), LogisticRegression()),
        ]

    with pytest.raises(
        InputError, match=r"(?s)numbered: .*patient id.*array: .*receptors: another"
    ):
        run_study(own / "cohort", own / "results", models=models)


def test_a_new_method_is_one_module_and_one_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(METHOD)
    (tmp_path / "my_method-1.dist-info").mkdir()
    (tmp_path / "my_method-1.dist-info/METADATA").write_text("Name: my_method\nVersion: 1")
    (tmp_path / "my_method-1.dist-info/entry_points.txt").write_text(
        "[pcr_study.methods]\nsize = my_method:SIZE"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    simulate_cohort(tmp_path / "cohort", modalities=[])
    fresh_command(
        "run", tmp_path / "cohort", "--out", tmp_path / "results", "--only", "size", "--jobs", 1
    )
    saved = set(table(tmp_path / "results", "final_models")["Model"])
    assert saved == {"clinical/receptors", "size/diameter", "fusion/size + receptors"}
    assert "The diameter was modelled" in (tmp_path / "results/report.html").read_text()
