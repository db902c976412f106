"""The small study, through the command line."""

import gzip
import json
import re
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from conftest import command
from sklearn.metrics import roc_auc_score
from small_study import AWKWARD, OPTIONS, SMALL, checksums

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.compute.storage import load_archive, save_archive
from pcr_study.data.geometry import same_grid, to_array
from pcr_study.data.images import read_volumes
from pcr_study.data.tables import read_table
from pcr_study.errors import InputError
from pcr_study.pipeline.applying import as_trained
from pcr_study.pipeline.evaluation import labels_of
from pcr_study.pipeline.method import installed_methods
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.predicting import predict
from pcr_study.pipeline.runner import dry_run, run_study
from pcr_study.pipeline.saved_models import load_models
from pcr_study.topology.masking import cycle_masks


def test_every_figure_and_table_of_the_papers_is_there(home):
    papers = {"topotxr": ("12345", "12"), "pddwi": ("1234", "12"), "qus": ("134", "12345")}
    for paper, (figures, tables) in papers.items():
        names = [
            f"figures/{paper}_figure{number}.{ending}"
            for number in figures
            for ending in ("png", "pdf")
        ]
        names += [
            f"tables/{paper}_table{number}.{ending}"
            for number in tables
            for ending in ("csv", "tex")
        ]
        assert all((home / "results" / name).stat().st_size > 50 for name in names)
    assert all("Simulated" in path.read_text() for path in home.glob("results/tables/*.tex"))
    assert all("simulated" in pd.read_csv(path) for path in home.glob("results/tables/*.csv"))


def test_scores_follow_from_the_stored_predictions(home):
    scores, predictions = (
        pd.read_csv(home / f"results/tables/{name}.csv") for name in ("scores", "predictions")
    )
    keys = ["method", "model", "outcome"]
    assert set(scores["method"]) == {
        "clinical",
        "features",
        "volume",
        "topotxr",
        "pddwi",
        "qus",
        "fusion",
    }
    held_out = scores.query("protocol == 'held_out' and metric == 'auc'").set_index(keys)["value"]
    for key, rows in predictions.groupby(keys):
        folds = [fold for _, fold in rows.groupby("fold") if fold["label"].nunique() == 2]
        aucs = [roc_auc_score(fold["label"], fold["probability"]) for fold in folds]
        weights = [fold["label"].value_counts().prod() / (len(fold) + 1) for fold in folds]
        assert held_out[key] == pytest.approx(np.average(aucs, weights=weights))
    assert predictions.groupby(["outcome", "patient_id", "repeat"])["fold"].nunique().max() == 1
    leaky = scores.query("protocol == 'as_published'").groupby(keys)["metric"].agg(set)
    assert len(leaky) and all({"auc", "auc_shuffled"} <= metrics for metrics in leaky)


def test_nobody_vanishes(home):
    flow = pd.read_csv(home / "results/tables/flow.csv").fillna("")
    assert (flow.groupby(["method", "model", "outcome"])["patient_id"].nunique() == 19).all()
    assert (
        "tumour mask"
        in flow.query("patient_id == 'SIM0-0005' and model == 'radiomics'")["status"].item()
    )
    assert (
        flow.query("patient_id == 'SIM0-0006' and model == 'all methods'")["status"].item()
        == "analysed"
    )


def test_masks_overlay_the_scan(home):
    scan, folder = (
        read_volumes(home / "cohort/scans/SIM0-0007/dce.nii.gz")[1],
        home / "results/patients/SIM0-0007",
    )
    images = {
        name: sitk.ReadImage(folder / f"{name}.nii.gz")
        for name in ("breast", "loops", "bubbles", "attribution")
    }
    assert all(same_grid(image, scan) for image in images.values())
    breast, loops, bubbles, driving = (to_array(image) != 0 for image in images.values())
    assert to_array(scan)[loops].mean() > 2 * np.median(to_array(scan)[breast])
    assert driving.any() and (loops | bubbles)[driving].all()


def test_the_pipeline_and_cycle_masks_give_the_same_masks(home):
    folder = home / "cohort/scans/SIM0-0007"
    before, after, _ = read_volumes(folder / "dce.nii.gz")
    masks = cycle_masks(after, before=before, tumour=sitk.ReadImage(folder / "tumour.nii.gz"))
    for name in ("breast", "loops", "bubbles"):
        saved = sitk.ReadImage(home / f"results/patients/SIM0-0007/{name}.nii.gz")
        assert np.array_equal(to_array(saved), getattr(masks, name))


def test_the_summaries_stand_beside_the_network_and_are_saved(home):
    for table in ("gains", "main_metrics", "topotxr_table1", "final_models"):
        assert "topology summaries" in (home / f"results/tables/{table}.csv").read_text()
    stacks = {saved.model: saved.columns for saved in load_models(home / "results")}
    assert stacks["topotxr + receptors"] == ["topotxr/TopoTxR", "clinical/receptors"]


def test_users_text_stays_text_and_inside(home):
    results = home / "results"
    assert len(list(results.glob("patients/*/qc_dce.png"))) == 18 and not list(
        home.parent.glob("**/escape*")
    )
    for page in results.glob("*.html"):
        assert not re.search(r"<script>alert|<i>|(src|href)=\"http", page.read_text())
    assert not any(r"\input" in path.read_text() for path in results.glob("tables/*.tex"))
    assert not any(
        re.search(r"(?m)(^|,)=", path.read_text()) for path in results.glob("tables/*.csv")
    )
    assert set(AWKWARD) <= set(read_table(results / "tables/predictions.csv")["patient_id"])


def test_no_name_or_birth_date_reaches_the_results(home):
    for path in (path for path in (home / "results").rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                content = archive.read("tree.json")
        assert b"Plantedname" not in content and b"19570321" not in content, path


def test_a_second_run_recomputes_nothing(home):
    before = (home / "results/run.json").read_text()
    assert "nothing was recomputed" in command(
        "run", home / "cohort", "--out", home / "results", *OPTIONS
    )
    assert (home / "results/run.json").read_text() == before and json.loads(before)[
        "status"
    ] == "finished"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"overrides": ["masking.kep=1"]}, "not a setting"),
        ({"overrides": [*SMALL, "evaluation.primary=qus/AN"]}, "qus/ANN"),
        ({"overrides": [*SMALL, "evaluation.primary=qs/ANN"]}, "qus/…"),
        ({"overrides": [*SMALL, "clinical.extra_columns=height"]}, "height"),
        ({"only": ["mri"]}, "--only takes"),
        ({"cohort": "nowhere"}, "not a cohort"),
    ],
)
def test_a_run_that_has_not_begun_changes_nothing(home, mistake, message):
    def outputs():
        return {
            path: digest
            for path, digest in checksums(home / "results").items()
            if "cache" not in path.parts
        }

    before = outputs()
    with pytest.raises(InputError, match=message):
        run_study(**{"cohort": home / "cohort", "out": home / "results"} | mistake)
    assert outputs() == before


def test_only_keeps_the_other_methods_while_they_are_current(home, tmp_path):
    results = shutil.copytree(home / "results", tmp_path / "moved")
    run = ["run", home / "cohort", "--out", results, *OPTIONS, "--only"]
    assert "nothing was recomputed" in command(*run, "clinical")

    (results / "figures/topotxr_figure1.png").unlink()
    told = command(*run, "pddwi", "--set", "boosting.trees=5", "--set", "networks.hidden=3")
    assert "current: clinical, volume, topotxr." in told and "out of date: qus." in told
    for name in ("tables/topotxr_table1.csv", "patients/SIM0-0007/loops.nii.gz"):
        assert (results / name).read_bytes() == (home / "results" / name).read_bytes()
    saved = {str(model.key) for model in load_models(results)}
    assert {"topotxr/TopoTxR", "fusion/topotxr + receptors", "clinical/clinical"} <= saved
    assert "qus/ANN" not in saved and not list(results.glob("*/qus_*"))
    assert "TopoTxR: the networks" in (results / "report.html").read_text()
    new, old = (
        pd.read_csv(folder / "tables/scores.csv").query("method == 'topotxr'")
        for folder in (results, home / "results")
    )
    pd.testing.assert_frame_equal(new.reset_index(drop=True), old.reset_index(drop=True))
    ahead = dry_run(home / "cohort", results, only=["topotxr"], overrides=SMALL, jobs=1)
    assert "11_cycle_masking" in ahead.seconds, "the figure that was removed is made again"


def test_predictions_of_cohorts_with_one_name_stay_apart(home, tmp_path):
    results = shutil.copytree(
        home / "results", tmp_path / "results", ignore=shutil.ignore_patterns("cache")
    )
    for site in ("a", "b", "a"):
        (tmp_path / site / "cohort").mkdir(parents=True, exist_ok=True)
        (tmp_path / site / "cohort/patients.csv").write_text(f"patient_id,hr,her2\n{site},1,0\n")
        predict(results, tmp_path / site / "cohort", jobs=1)
    tables = sorted(tmp_path.glob("results-cohort*/tables/predictions.csv"))
    assert [set(pd.read_csv(path)["patient_id"]) for path in tables] == [{"a"}, {"b"}]


def test_saved_models_score_a_new_cohort_as_freshly_fitted_ones_do(home):
    simulate_cohort(home / "new", patients=7, seed=1)
    for name in ("dce", "tumour"):
        shutil.copy(home / f"cohort/scans/SIM0-0007/{name}.nii.gz", home / "new/scans/SIM1-0001")
    command("predict", home / "results", home / "new")
    scored = (
        pd.read_csv(home / "results-new/tables/predictions.csv", float_precision="round_trip")
        .set_index(["method", "model", "outcome"])
        .sort_index()
    )
    assert "External validation" in (home / "results-new/report.html").read_text()
    assert set(scored.query("trained_on")["patient_id"]) == {"SIM1-0001"}
    assert scored.loc["features"]["note"].str.startswith("not scored").all()
    assert scored.loc["fusion"]["probability"].between(0, 1).all()

    trained = open_study(home / "cohort", home / "results", overrides=SMALL, jobs=1)
    new = as_trained(
        open_study(home / "new", home / "results-new", jobs=1), load_models(home / "results")[0]
    )
    methods = [method for method in installed_methods().values() if method.name != "features"]
    offered = (
        [model for method in methods for model in method.models(study)] for study in (trained, new)
    )
    for model, target in zip(*offered, strict=True):
        if model.headline and model.outcome in ("", "pcr"):
            labels = labels_of(trained, model)
            fitted = model.estimator.fit(model.inputs.loc[labels.index], labels.to_numpy())
            assert scored.loc[model.method, model.name, "pcr"][
                "probability"
            ].tolist() == pytest.approx(fitted.predict_proba(target.inputs)[:, 1], abs=1e-9)


def test_unlabelled_patients_are_scored_flagged_or_refused(home, tmp_path):
    (tmp_path / "patients.csv").write_text(
        "patient_id,hr,her2,age,grade,er,pr\nusual,1,0,50,2,1,1\nodd,1,0,119,2,1,1\nblank,,,,,,\n"
    )
    scored = (
        predict(home / "results", tmp_path, tmp_path / "out", jobs=1)
        .query("model == 'clinical'")
        .set_index("patient_id")
    )
    assert scored["far_from_training"].to_dict() == {"blank": False, "odd": True, "usual": False}
    assert scored["probability"].isna().tolist() == [True, False, False]
    (tmp_path / "patients.csv").write_text("patient_id,site\na,b\n")
    with pytest.raises(InputError, match="No saved model can use"):
        predict(home / "results", tmp_path, tmp_path / "out")


def test_a_model_file_cannot_name_code(home, tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(home / "results/run.json", tmp_path)
    saved = load_archive(home / "results/models/clinical_pcr_receptors.npz")
    saved["estimator"]["__estimator__"] = "os.system"
    save_archive(tmp_path / "models/planted.npz", saved)
    with pytest.raises(InputError, match="does not know"):
        predict(tmp_path, home / "cohort", tmp_path / "out")
