"""Functional tumour volume, its boxes, and the baseline that it makes."""

import json
import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from dicom_writer import write_series
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pcr_study.cohorts.importing import import_cohort
from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.data.boxes import read_box
from pcr_study.data.cohort import Scan
from pcr_study.data.geometry import bounding_box, index_to_world, to_array, to_image
from pcr_study.data.images import read_image
from pcr_study.dce.volume import functional_tumour_volume
from pcr_study.errors import InputError
from pcr_study.methods.pddwi.enhancement import enhancement_tasks
from pcr_study.methods.topotxr.baselines import radiomics_table
from pcr_study.methods.volume.measuring import volume_features
from pcr_study.methods.volume.models import volume_models
from pcr_study.methods.volume.quality import save_volumes, visits_table
from pcr_study.pipeline.check import check_cohort
from pcr_study.pipeline.clinical import feature_models, receptor_model
from pcr_study.pipeline.evaluation import evaluate
from pcr_study.pipeline.evaluation.standings import standings
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.report.tables import gain_table
from pcr_study.pipeline.study.tumours import find_enhancing
from pcr_study.pipeline.verdict import verdict
from pcr_study.stats.auc import auc


def rows(dce, box):
    return [
        Scan(patient_id="a", kind="dce", path=dce),
        Scan(patient_id="a", kind="tumour_box", path=box),
    ]


def cohort_of(folder, scans):
    folder.mkdir(exist_ok=True)
    table = pd.DataFrame(scans, columns=["patient_id", "visit", "kind", "path", "phase"])
    table.convert_dtypes().to_csv(folder / "scans.csv", index=False)
    table[["patient_id"]].drop_duplicates().to_csv(folder / "patients.csv", index=False)
    return open_study(folder, folder / "results", jobs=1)


def slicer_roi(path, centre, size, axes=None, system="LPS"):
    orientation = np.eye(3) if axes is None else axes
    roi = {"type": "ROI", "roiType": "Box", "coordinateSystem": system, "center": list(centre)}
    roi |= {"size": list(size), "orientation": np.ravel(orientation).tolist()}
    path.write_text(json.dumps({"markups": [roi]}))
    return path


@given(st.integers(0, 999), st.integers(0, 9))
def test_the_rule_equals_a_loop_over_voxels(seed, neighbours):
    rng = np.random.default_rng(seed)
    pre, early, late = rng.uniform(50, (100, 300, 300), (5, 6, 7, 3)).transpose(3, 0, 1, 2)
    box = rng.random(pre.shape) < 0.9
    bright = np.percentile(pre[box], 95, method="interpolated_inverted_cdf")
    kept = box & (pre >= 0.6 * bright) & (early / pre >= 1.7)
    expected = np.zeros_like(kept)
    for z, y, x in np.argwhere(kept):
        expected[z, y, x] = np.pad(kept, 1)[z : z + 3, y : y + 3, x : x + 3].sum() > neighbours
    found = functional_tumour_volume(pre, early, late, box, neighbours=neighbours)
    ratio = (early - pre) / (late - pre)
    assert np.array_equal(found.tumour, expected)
    assert np.array_equal(found.washout, expected & ((ratio >= 0.9) | (ratio < 0)))


def test_the_trials_stored_counts(data, series):
    nact = data / "dce/nact_pilot_br06_dicom"
    for dce, ser, counts in (
        (series(3), series(31000), (4350, 3604)),
        (nact / "dce", nact / "ser", (41105, 30513)),
    ):
        found = find_enhancing(rows(dce, ser))
        volume = found.volume
        assert (volume.tumour.sum(), volume.washout.sum()) == pytest.approx(counts, rel=0.001)
        assert found.trial_voxels == counts[0]


def test_omitted_regions_are_left_out_or_refused(series, tmp_path):
    whole = find_enhancing(rows(series(3), series(31000))).volume.tumour
    header = pydicom.dcmread(min(series(31000).glob("*.dcm")))
    omitted = pydicom.dcmread(header.filename)[0x0117_1020].value[0]
    omitted[0x0117_1042].value[0] = float(omitted[0x0117_1042].value[0]) + 21  # half of the box
    header.add_new(0x0117_1022, "SQ", [omitted])
    header.save_as(tmp_path / "ser.dcm")
    found = find_enhancing(rows(series(3), tmp_path / "ser.dcm"))
    left = bounding_box(to_array(found.region))[0]
    assert left.stop - left.start in (10, 11)
    assert found.volume.tumour.sum() == pytest.approx(whole[left].sum(), rel=0.1)

    del omitted[0x0117_1042]
    header.save_as(tmp_path / "ser.dcm")
    with pytest.raises(InputError, match="not a box"):
        find_enhancing(rows(series(3), tmp_path / "ser.dcm"))


def test_three_real_exams_go_from_a_box_to_volumes_and_radiomics(data, series, tmp_path):
    nact, duke = data / "dce/nact_pilot_br06_dicom", data / "dce/duke_153"
    pre = read_image(duke / "pre.nii.gz")
    centre = pre.TransformContinuousIndexToPhysicalPoint((106, 63.5, 68.5))
    axes = np.reshape(pre.GetDirection(), (3, 3))
    roi = slicer_roi(
        tmp_path / "R.mrk.json", centre, np.multiply(pre.GetSpacing(), (35, 36, 18)), axes
    )
    assert bounding_box(to_array(read_box(roi, pre))) == np.s_[60:78, 46:82, 89:124]
    scans = [
        ("ispy", "T0", "dce", series(3), None),
        ("ispy", "T0", "tumour_box", series(31000), None),
        ("ispy", "T0", "dwi", series(5), None),
        ("nact", "T0", "dce", nact / "dce", None),
        ("nact", "T0", "tumour_box", nact / "ser", None),
        ("duke", "T0", "dce", duke / "pre.nii.gz", 0),
        ("duke", "T0", "dce", duke / "first_pass.nii.gz", 1),
        ("duke", "T0", "tumour_box", roi, None),
    ]
    study = cohort_of(tmp_path, scans)
    features = volume_features(study)
    assert features["volume_cc_T0"][["ispy", "nact"]].tolist() == pytest.approx(
        [5.310, 40.643], 1e-3
    )
    assert features.loc["duke"].isna().tolist() == [name == "washout_share_T0" for name in features]
    visits = visits_table(study).set_index("patient_id")
    assert visits["automatic_mask"].all() and "other breast" in visits["tumour"]["duke"]
    save_volumes(study)
    saved = sitk.ReadImage(tmp_path / "results/patients/ispy/tumour_automatic_T0.nii.gz")
    assert to_array(saved).sum() == 4350
    radiomics = radiomics_table(study)
    assert radiomics.shape == (3, 93) and radiomics.notna().all(axis=None)
    ser = enhancement_tasks(study)["ispy", "T0"]().features.values
    assert ser["DCE original_shape_VoxelVolume"] == pytest.approx(5310, rel=0.1)


def test_the_nact_exam_is_imported_with_its_box(data, tmp_path):
    import_cohort("dicom", [data / "dce/nact_pilot_br06_dicom"], tmp_path / "cohort", jobs=1)
    study = open_study(tmp_path / "cohort", tmp_path / "results", jobs=1)
    assert volume_features(study)["volume_cc_T0"].item() == pytest.approx(40.643, rel=0.001)


@given(st.integers(0, 999))
def test_a_turned_box_on_a_turned_scan_in_either_system(tmp_path_factory, seed):
    folder, rng = tmp_path_factory.mktemp("roi"), np.random.default_rng(seed)
    like = sitk.Image(30, 24, 16, sitk.sitkUInt8)
    like.SetSpacing((1, 1.5, 2))
    like.SetOrigin(rng.uniform(-50, 50, 3).tolist())
    like.SetDirection(Rotation.random(rng=rng).as_matrix().ravel().tolist())
    centre = np.array(like.TransformIndexToPhysicalPoint((15, 12, 8)))
    axes, size = Rotation.random(rng=rng).as_matrix(), rng.uniform(6, 20, 3)
    points = np.indices((16, 24, 30))[::-1].transpose(1, 2, 3, 0) @ index_to_world(like).T
    margin = (size / 2 - abs((points + like.GetOrigin() - centre) @ axes)).min(axis=3)
    flip = np.diag([-1, -1, 1])
    for path in (
        slicer_roi(folder / "lps.mrk.json", centre, size, axes),
        slicer_roi(folder / "ras.mrk.json", flip @ centre, size, flip @ axes, "RAS"),
    ):
        inside = to_array(read_box(path, like)) > 0
        assert inside[margin > 0.05].all() and not inside[margin < -0.05].any()


def test_an_old_slicer_box_and_files_that_are_none(tmp_path):
    like = sitk.Image(20, 20, 20, sitk.sitkUInt8)
    (tmp_path / "R.acsv").write_text("# Name = R\npoint|-9.5|-4.5|9.5|1|1\npoint|3|2|1|1|1\n")
    assert bounding_box(to_array(read_box(tmp_path / "R.acsv", like))) == np.s_[9:11, 3:7, 7:13]
    with pytest.raises(InputError, match="lies off its image"):
        read_box(slicer_roi(tmp_path / "far.json", [99, 0, 0], [5, 5, 5]), like)
    for text in (
        "{",
        "[]",
        '{"markups": [{"type": "Fiducial"}]}',
        '{"markups": [{"type": "ROI"}]}',
    ):
        (tmp_path / "bad.json").write_text(text)
        with pytest.raises(InputError, match="not a box of 3D Slicer"):
            read_box(tmp_path / "bad.json", like)


@pytest.mark.parametrize("clock", ["AcquisitionTime", "TriggerTime"])
def test_phases_are_chosen_by_time_over_midnight_too(tmp_path, clock):
    volumes = [np.full((8, 8, 8), 100 + 45 * min(phase, 2)) for phase in range(8)]
    starts = [0, *(200 + 90 * np.arange(7))]
    times = pd.Timestamp("23:54") + pd.to_timedelta(starts, "s")
    readings = times.strftime("%H%M%S") if clock == "AcquisitionTime" else 1000.0 * np.array(starts)
    write_series(tmp_path / "dce", volumes, [{clock: str(reading)} for reading in readings])
    box = slicer_roi(tmp_path / "box.json", [3.5, 3.5, 7], [4, 4, 8])
    found = find_enhancing(rows(tmp_path / "dce", box))
    assert found.phases == "early phase 2 and late phase 5, by time"
    assert found.volume.tumour.sum() == 64, "the first phase has risen by only 45%"


@pytest.fixture(scope="module")
def shrinking(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shrinking") / "cohort"
    simulate_cohort(folder, patients=24, effect=3, modalities=["visits"])
    return open_study(folder, folder.parent / "results")


def test_a_planted_shrinkage_is_measured_at_every_visit_and_predicts(shrinking):
    features = volume_features(shrinking)
    truth = pd.read_csv(shrinking.cohort.folder / "truth.csv", index_col=0)["radius_kept"]
    assert features["volume_cc_change_T3"].corr(truth, "spearman") > 0.9
    assert features["peak_enhancement_T0"].median() == pytest.approx(100 * (165 / 65 - 1), rel=0.1)
    assert features["background_enhancement_T0"].median() == pytest.approx(
        100 * (95 / 70 - 1), abs=6
    )
    assert features["washout_share_T0"].min() > 0.9
    baselines = [model for model in volume_models(shrinking) if model.is_volume_baseline]
    assert [model.latest_visit for model in baselines] == ["T0", "T1", "T2", "T3"]
    assert list(baselines[1].inputs) == ["hr", "her2", "volume_cc_T0", "volume_cc_T1"]
    assert auc(evaluate(shrinking, baselines[-1:])[0].predictions).low > 0.6


def test_a_mask_alone_gives_its_volume_and_may_vanish(tmp_path):
    like = sitk.Image(20, 20, 10, sitk.sitkUInt8)
    like.SetSpacing((1, 1, 2))
    for visit, side in (("T0", 10), ("T3", 0)):
        mask = np.zeros((10, 20, 20), bool)
        mask[:5, :side, :side] = True
        sitk.WriteImage(to_image(mask, like), tmp_path / f"{visit}.nii.gz")
    scans = [("a", visit, "tumour_mask", f"{visit}.nii.gz", None) for visit in ("T0", "T3")]
    found = volume_features(cohort_of(tmp_path, scans)).loc["a"]
    assert found.filter(like="volume").tolist() == [1, 0, -100]


def test_a_box_without_a_tumour_or_a_scan_stops_the_run(shrinking, tmp_path):
    scans = shutil.copytree(shrinking.cohort.folder / "scans/SIM0-0001", tmp_path / "scans")
    box = read_image(scans / "box.nii.gz")
    sitk.WriteImage(to_image(np.roll(to_array(box), 22, axis=1), box), scans / "box.nii.gz")
    listed = [("a", "T0", "dce", "scans/dce_T0.nii.gz", None)]
    listed += [(who, "T0", "tumour_box", "scans/box.nii.gz", None) for who in "ab"]
    cohort_of(tmp_path, listed)
    problems = "\n".join(check_cohort(tmp_path, jobs=1)[0])
    assert "a, tumour_box at T0: Nothing in the box enhances" in problems
    assert "b, tumour_box at T0: A box needs a dce row" in problems


def test_ispy2s_published_volumes_are_the_second_baseline(data, tmp_path):
    import_cohort("ispy2", [data / "clinical/ispy2_tcia"], tmp_path / "cohort")
    study = open_study(tmp_path / "cohort", tmp_path / "results", jobs=1)
    mine = [model for model in feature_models(study) if model.name in ("mri_T0", "mri_T2")]
    evaluate(study, [*receptor_model(study), *volume_models(study), *mine])
    table = gain_table(study).set_index("Model")
    baseline = table.loc["volume/receptors + volume T0-T2"]
    assert baseline["n"] == 384 and float(baseline["AUC"][:4]) == pytest.approx(0.78, abs=0.015)
    against = table.loc[["features/mri_T0", "features/mri_T2"], "Volume model"].tolist()
    assert against == ["receptors + volume T0", "receptors + volume T0-T2"]
    told = verdict(standings(study), None)
    assert all("beat receptors and volume" in told[place] for place in (1, 3))


def test_volumes_in_other_units_are_refused(tmp_path):
    (tmp_path / "patients.csv").write_text("patient_id,FTV T0\na,15000\nb,22000\n")
    assert "must be a number of cc" in check_cohort(tmp_path, jobs=1)[0][0]
