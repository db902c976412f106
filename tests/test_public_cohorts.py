"""MAMA-MIA, I-SPY2's images, Duke and NACT-Pilot, and the patients that they share."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from dicom_writer import write_series

from pcr_study.cohorts.fetching import select_series
from pcr_study.cohorts.importing import import_cohort
from pcr_study.cohorts.mama_mia import side_of
from pcr_study.cohorts.series import select_any
from pcr_study.data.cohort import read_cohort, select
from pcr_study.errors import InputError
from pcr_study.methods.volume.measuring import volume_features
from pcr_study.pipeline.applying import as_trained, score_cohort
from pcr_study.pipeline.check import check_cohort
from pcr_study.pipeline.clinical import receptor_model
from pcr_study.pipeline.evaluation import evaluate
from pcr_study.pipeline.final_fits import save_final_models
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.saved_models import _read
from pcr_study.simulate.dce import breast_phantom


def write_exam(folder, who, laterality, seed):
    phantom = breast_phantom(np.random.default_rng(seed), layout="axial", laterality=laterality)
    (folder / "images" / who).mkdir(parents=True)
    for number, phase in enumerate(phantom.phases):
        sitk.WriteImage(phase, folder / f"images/{who}/{who.lower()}_{number:04d}.nii.gz")
    for kind in ("expert", "automatic"):
        (folder / "segmentations" / kind).mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(
            phantom.regions["tumour"], folder / f"segmentations/{kind}/{who.lower()}.nii.gz"
        )
    columns = (29, 54) if laterality == "left" else (1, 27)
    box = dict(
        zip(
            ["x_min", "x_max", "y_min", "y_max", "z_min", "z_max"],
            (1, 38, 1, 30, *columns),
            strict=True,
        )
    )
    info = {
        "primary_lesion": {"pcr": np.nan, "breast_coordinates": box},
        "imaging_data": {"bilateral": True},
    }
    (folder / "patient_info_files").mkdir(exist_ok=True)
    (folder / f"patient_info_files/{who.lower()}.json").write_text(json.dumps(info))


def test_a_partial_mama_mia_download(tmp_path):
    download = tmp_path / "download"
    write_exam(download, "DUKE_001", "left", 0)
    write_exam(download, "ISPY2_100001", "right", 1)
    (download / "SYNAPSE_METADATA_MANIFEST.tsv").write_text("path\tparent\n")
    (download / "train_test_splits.csv").write_text(
        "train_split,test_split\nDUKE_001,NACT_06\nISPY2_100001,\n"
    )
    table = {
        "patient_id": ["DUKE_001", "ISPY2_100001", "NACT_06"],
        "dataset": ["DUKE", "ISPY2", "NACT"],
        "pcr": [0, 1, None],
        "hr": [0, 1, 1],
        "her2": [1, 0, None],
        "anti_her2_neu_therapy": [1, 0, 0],
        "nottingham_grade": ["high", None, "intermediate"],
        "menopause": ["pre", "post (over 12 months)", "peri (6 to 12 months)"],
        "site": [None, "AAO", "UCSF"],
        "acquisition_times": ["[0, 584, 714]", None, "[0, 96, 193]"],
    }
    with pd.ExcelWriter(download / "clinical_and_imaging_info.xlsx") as workbook:
        pd.DataFrame(table).to_excel(workbook, sheet_name="dataset_info", index=False)
        pd.DataFrame({"patient_id": ["the id"]}).to_excel(
            workbook, sheet_name="legend", index=False
        )
    summary = import_cohort("mama-mia", [download], tmp_path / "cohort", jobs=1)
    assert "1 of 3 patient(s) have no images" in summary
    cohort = read_cohort(tmp_path / "cohort")
    shown = cohort.patients[["pcr", "grade", "menopause", "dataset", "split", "laterality"]]
    assert shown.astype(object).where(shown.notna(), "").to_numpy().tolist() == [
        [0, 3, "pre", "DUKE", "train", "left"],
        [1, "", "post", "ISPY2", "train", "right"],
        ["", 2, "pre", "NACT", "test", ""],
    ]
    scans = cohort.scans["DUKE_001"]
    assert {scan.phase: scan.seconds for scan in select(scans, "dce")} == {0: None, 1: 65, 2: 195}
    assert select(scans, "tumour_mask")[0].path.parent.name == "expert"
    assert check_cohort(tmp_path / "cohort", jobs=1)[0] == []


def test_the_real_patient_files_alone_and_their_sides(data, tmp_path):
    samples = shutil.copytree(data / "clinical/mama_mia_json_samples", tmp_path / "files")
    import_cohort("mama-mia", [samples], tmp_path / "cohort")
    patients = read_cohort(tmp_path / "cohort").patients
    assert patients["age"].to_dict() == {
        "DUKE_001": 41,
        "ISPY1_1001": 38,
        "ISPY2_100899": 53,
        "NACT_06": 71,
    }
    scan = sitk.Image(448, 448, 160, sitk.sitkUInt8)
    infos = [json.loads((samples / f"{name}.json").read_text()) for name in ("duke_001", "nact_06")]
    for towards_left, side in ((1, "left"), (-1, "right")):
        scan.SetDirection([towards_left, 0, 0, 0, -1, 0, 0, 0, 1])
        sitk.WriteImage(scan, tmp_path / "scan.nii.gz")
        assert [side_of(info, tmp_path / "scan.nii.gz") for info in infos] == [side, None]


def test_ispy2_on_the_real_index(data):
    names = ("ispy2", "acrin_6698")
    index = pd.concat(
        [pd.read_csv(data / f"idc_index/{name}_series.csv.gz") for name in names], ignore_index=True
    )
    series, chosen = select_series("ispy2", index, pd.DataFrame(), ["T0"])
    rows = pd.DataFrame(chosen.rows)
    assert rows["kind"].value_counts().to_dict() == dict.fromkeys(
        ["dce", "ser", "tumour_box", "tumour_mask"], 1100
    )
    assert series["SeriesDescription"].str.endswith("bi-lateral: original DCE").sum() == 168
    assert rows["patient_id"].str.fullmatch(r"\d{6}").all()
    with pytest.raises(InputError, match="not T7"):
        select_series("ispy2", index, pd.DataFrame(), ["T0", "T7"])


def test_ispy2s_images_join_its_tables_at_the_named_visits(tmp_path):
    (tmp_path / "mine.csv").write_text("patient_id,pcr\n100899,1\n")
    for visit, depth in (("T0", 4), ("T1", 0), ("T2", 1)):
        before = np.random.default_rng(depth).integers(90, 99, (16, 12, 12))
        flags = np.full_like(before, 33)
        flags[5 : 5 + depth, 2:7, 2:7] = 0
        contents = {
            "original DCE": [before, before * np.where(flags, 1.3, 2), before * 1.9],
            "Analysis Mask": [flags],
        }
        for number, (name, volumes) in enumerate(contents.items()):
            tags = {"PatientID": "ISPY2-100899", "StudyDescription": f"ISPY2_MRI_{visit}"}
            tags |= {
                "StudyInstanceUID": f"1.2.{depth}",
                "SeriesDescription": f"ISPY2: VOLSER: bi-lateral: {name}",
            }
            write_series(tmp_path / f"dicom/{visit}{number}", volumes, **tags)
    sources = [tmp_path / "dicom", tmp_path / "mine.csv"]
    import_cohort("ispy2", sources, tmp_path / "cohort", visits=["T0", "T1"], jobs=1)
    study = open_study(tmp_path / "cohort", tmp_path / "results", jobs=1)
    assert study.labels().to_dict() == {"100899": 1}
    volumes = volume_features(study).loc["100899"].filter(regex="volume_cc_T")
    assert volumes.to_dict() == {"volume_cc_T0": 0.2, "volume_cc_T1": 0}


def test_dukes_phases_and_nacts_tumours_on_the_real_index(data):
    index = pd.read_csv(data / "idc_index/duke_breast_cancer_mri_series.csv.gz")
    chosen = select_any(index)
    asked = {who for who, doubt in chosen.doubts if doubt.startswith("dce")}
    rows = pd.DataFrame(chosen.rows).query("kind == 'dce' and patient_id not in @asked")
    names = rows.merge(index, left_on="series", right_on="SeriesInstanceUID")
    names = names.pivot(index="patient_id", columns="phase", values="SeriesDescription")
    assert len(names) == 917 and len(asked) == 5
    assert (
        names[1].str.contains("Ph1/|1st").all()
        and not names[0].str.contains(r"Ph\d|pass|ax t1").any()
    )

    chosen = select_any(pd.read_csv(data / "idc_index/breast_mri_nact_pilot_series.csv.gz"))
    exams = pd.DataFrame(chosen.rows).drop_duplicates(["patient_id", "visit", "kind"])
    assert exams["kind"].value_counts()[["dce", "tumour_box", "tumour_mask"]].tolist() == [189] * 3


def test_a_patient_under_another_cohorts_id_is_not_external(tmp_path):
    def study_with(name, ids):
        (tmp_path / name).mkdir()
        table = pd.DataFrame({"patient_id": ids})
        table = table.assign(
            pcr=table.index % 2, hr=table.index // 2 % 2, her2=table.index % 3 // 2
        )
        table.to_csv(tmp_path / name / "patients.csv", index=False)
        return open_study(tmp_path / name, tmp_path / name / "results", jobs=1)

    trained = study_with(
        "old", ["DUKE_001", "NACT_06", "ISPY2_213913", *(f"{100000 + n}" for n in range(20))]
    )
    save_final_models(trained, [evaluate(trained, receptor_model(trained))[0].model])
    saved = _read(next(trained.out.glob("models/*.npz")))
    shared = ["Breast_MRI_001", "UCSF-BR-06", "ACRIN-6698-213913", "ISPY2-100003"]
    new = study_with("new", [*shared, "Breast_MRI_002", "ISPY2-999999"])
    scored = score_cohort(as_trained(new, saved), [saved])
    assert set(scored.query("trained_on")["patient_id"]) == set(shared)
