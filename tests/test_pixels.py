"""Headers are claims and the pixels are the check. Ordinary files open."""

import struct
import tempfile

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from dicom_writer import write_segmentation, write_series

from pcr_study.cohorts.fetching import fetch_cohort, select_series
from pcr_study.cohorts.importing import import_cohort
from pcr_study.cohorts.workbooks import read_clinical
from pcr_study.data.cohort import Scan, read_cohort, select
from pcr_study.data.dicom import read_dce, read_dwi
from pcr_study.data.diffusion import read_diffusion
from pcr_study.data.geometry import to_array
from pcr_study.data.images import read_image, read_mask
from pcr_study.errors import InputError
from pcr_study.methods.pddwi.maps import diffusion_features
from pcr_study.methods.topotxr.radiomics import read_post_contrast
from pcr_study.pipeline.check import check_cohort
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.runner import run_study
from pcr_study.pipeline.study.survey import survey_exam
from pcr_study.qus.rf import read_rf

TISSUE = np.random.default_rng(0).uniform(900, 1100, (16, 12, 12))
TUMOUR = np.zeros(TISSUE.shape, np.uint8)
TUMOUR[5:9, 3:8, 3:8] = 1


def save(path, *volumes, spacing=(1, 1, 2)):
    images = [sitk.GetImageFromArray(volume) for volume in volumes]
    for image in images:
        image.SetSpacing(spacing)
    sitk.WriteImage(sitk.JoinSeries(images) if len(images) > 1 else images[0], path)
    return path


def surveyed(**rows):
    """Each argument is a kind, with a path or the other fields of its row."""
    fields = {kind: row if isinstance(row, dict) else {"path": row} for kind, row in rows.items()}
    return survey_exam([Scan(patient_id="P", kind=kind, **row) for kind, row in fields.items()])


def gains(images):
    return [round(float(to_array(image).mean() / TISSUE.mean()), 1) for image in images]


@pytest.mark.parametrize("later", [1.0, 0.5, 1.05])
def test_a_dce_that_does_not_enhance_is_refused(tmp_path, later):
    path = save(tmp_path / "dce.nii", TISSUE, later * TISSUE)
    for row in (path, {"path": path, "phase": 1}):
        assert "does not enhance" in surveyed(dce=row).problems[0]


def test_a_lone_volume_is_unverified_unless_it_is_said_to_precede_contrast(tmp_path):
    path = save(tmp_path / "dce.nii", TISSUE)
    assert "could not be verified" in surveyed(dce=path).readings[0][1]
    assert "only the phase before" in surveyed(dce={"path": path, "phase": 0}).problems[0]


@pytest.mark.parametrize(
    ("stated", "is_refused"),
    [((0, 100, 800), False), ((800, 100, 0), True), ((0, 800, 100), True), ((0, 10, 80), True)],
)
def test_a_dwi_decays_as_tissue_does(tmp_path, stated, is_refused):
    path = save(tmp_path / "dwi.nii", *(TISSUE * np.exp(-b * 1.4e-3) for b in (0, 100, 800)))
    problems = surveyed(dwi={"path": path, "b_value": stated}).problems
    assert ["does not decay" in problem for problem in problems] == [True] * is_refused


def test_nearly_equal_b_values_are_one_shell_in_a_scan_and_across_a_cohort(tmp_path):
    rows = []
    rng = np.random.default_rng(0)
    protocols = {"A": (0, 120, 730), "B": (0, 120, 730), "C": (5, 118, 722, 727, 735)}
    for who, b_values in protocols.items():
        save(
            tmp_path / f"{who}.nii", *(rng.normal(TISSUE * np.exp(-b * 1e-3), 20) for b in b_values)
        )
        rows += [
            (who, "dwi", f"{who}.nii", " ".join(map(str, b_values))),
            (who, "dwi_mask", "mask.nii", ""),
        ]
    save(tmp_path / "mask.nii", TUMOUR)
    pd.DataFrame(rows, columns=["patient_id", "kind", "path", "b_value"]).to_csv(
        tmp_path / "scans.csv", index=False
    )
    (tmp_path / "patients.csv").write_text("patient_id\nA\nB\nC\n")
    features = diffusion_features(open_study(tmp_path, tmp_path / "out", jobs=1))
    assert features["T0 ADC 0-730 original_firstorder_Mean"].tolist() == pytest.approx(
        [1e-3] * 3, rel=0.02
    )


def test_a_b_value_must_be_a_number(tmp_path):
    path = save(tmp_path / "dwi.nii", TISSUE, TISSUE / 2)
    path.with_suffix(".bval").write_text("0 nan")
    assert "no number" in surveyed(dwi=path).problems[0]


def test_a_ser_in_percent_is_refused(tmp_path):
    assert not surveyed(ser=save(tmp_path / "ratio.nii", TISSUE / 1000)).problems
    assert "ratio near 1" in surveyed(ser=save(tmp_path / "percent.nii", TISSUE / 10)).problems[0]


@pytest.mark.parametrize(
    ("mask", "spacing", "message"),
    [
        (1 - TUMOUR, (1, 1, 2), "inverted"),
        (np.roll(TUMOUR, -5, axis=0), (1, 1, 2), "dark as air"),
        (0.3 * TUMOUR, (1, 1, 2), "not blank"),
        (TUMOUR, (1, 1, 1), "no geometry"),
    ],
)
def test_a_mask_is_a_tumour_on_tissue(tmp_path, mask, spacing, message):
    body = TISSUE.copy()
    body[:4] /= 50
    scan = save(tmp_path / "dce.nii", body, 2 * body)
    assert surveyed(dce=scan, tumour_mask=save(tmp_path / "right.nii", TUMOUR)).tumours[0][1] == 0.2
    (problem,) = surveyed(
        dce=scan, tumour_mask=save(tmp_path / "wrong.nii", mask, spacing=spacing)
    ).problems
    assert message in problem


def test_a_label_picks_one_value_or_segment(tmp_path):
    like = read_image(save(tmp_path / "scan.nii", TISSUE))
    other = np.roll(TUMOUR, 6, axis=0)
    labels = save(tmp_path / "labels.nii", 2 * TUMOUR + 3 * other)
    segments = write_segmentation(
        tmp_path / "seg.dcm", {"Node": 255 * other, "Tumour": 255 * TUMOUR}
    )
    for path, label in ((labels, 2), (segments, 2), (segments, "tumour")):
        assert np.array_equal(to_array(read_mask(path, like, label)), TUMOUR)
        with pytest.raises(InputError, match="column label"):
            read_mask(path, like)


def test_a_segmentation_that_is_not_blank_never_becomes_empty(tmp_path):
    like = read_image(save(tmp_path / "scan.nii", TISSUE))
    ones = write_segmentation(tmp_path / "ones.dcm", {"Tumour": TUMOUR})
    assert np.array_equal(to_array(read_mask(ones, like)), TUMOUR)
    with pytest.raises(InputError, match="bit flags"):
        read_mask(write_segmentation(tmp_path / "flags.dcm", {"Mask": 17 * (1 - TUMOUR)}), like)


def with_sform(path, qform_code, rows):
    content = bytearray(path.read_bytes())
    struct.pack_into("<hh", content, 252, qform_code, 2)
    struct.pack_into("<12f", content, 280, *np.ravel(rows))
    path.write_bytes(content)
    return path


def test_two_geometries_matter_only_where_a_mask_follows_the_other(tmp_path):
    moved = [[-1, 0, 0, 1], [0, -1, 0, 0], [0, 0, 2, 0]]
    scan = with_sform(save(tmp_path / "scan.nii", TISSUE), 1, moved)
    alike, other = (
        with_sform(save(tmp_path / f"{code}.nii", TUMOUR), code, moved) for code in (1, 0)
    )
    assert not surveyed(dce=scan, tumour_mask=alike).problems
    assert "qform and the sform" in surveyed(dce=scan, tumour_mask=other).problems[0]


def test_a_slight_shear_opens_and_a_strong_one_is_named(tmp_path):
    def sheared(amount):
        rows = [[1, amount, 0, 0], [0, 1, 0, 0], [0, 0, 2, 0]]
        return with_sform(save(tmp_path / "scan.nii", TISSUE), 0, rows)

    assert np.array_equal(to_array(read_image(sheared(0.004))), TISSUE)
    with pytest.raises(InputError, match="far from square"):
        read_image(sheared(0.3))


def test_files_without_a_preamble_open_beside_objects_that_are_no_images(tmp_path):
    for file in write_series(tmp_path, [TISSUE]):
        dataset = pydicom.dcmread(file)
        file.unlink()
        pydicom.dcmwrite(file.with_suffix(""), pydicom.Dataset(dataset), implicit_vr=True)
    del dataset.PixelData, dataset.Rows
    dataset.SOPClassUID = pydicom.uid.GrayscaleSoftcopyPresentationStateStorage
    dataset.save_as(tmp_path / "PS_0001", enforce_file_format=True)
    (tmp_path / "notes").write_text("Exported by hand.")
    assert gains(read_dce(tmp_path)) == [1]


def typed(*words):
    return {"ImageType": ["ORIGINAL", "PRIMARY", *words]}


@pytest.mark.parametrize(("signal", "other"), [("M", "P"), ("WATER", "FAT"), ("W", "IP")])
def test_by_products_are_no_phases(tmp_path, signal, other):
    write_series(
        tmp_path, [TISSUE, 5 * TISSUE, 2 * TISSUE, 5 * TISSUE], [typed(signal), typed(other)] * 2
    )
    assert gains(read_dce(tmp_path)) == [1, 2]


def test_a_mosaic_is_refused_on_every_route(tmp_path):
    write_series(tmp_path, [TISSUE[:1], TISSUE[:1] / 2], **typed("MOSAIC"))
    for kind, row in (("dce", tmp_path), ("dwi", {"path": tmp_path, "b_value": (0, 800)})):
        assert "mosaics" in surveyed(**{kind: row}).problems[0]


def test_philips_scaling_is_applied_once_on_every_route(tmp_path):
    def tags(b, scale):
        private = {0x20050010: ("LO", "Philips MR Imaging DD 001"), 0x2005100E: ("FL", scale)}
        return private | {"DiffusionBValue": b, "RescaleSlope": 1.5, "RescaleIntercept": 0}

    trace = tags(800, 4) | {"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION"]}
    write_series(
        tmp_path, [2 * TISSUE, 4 * 0.4 * TISSUE], [tags(0, 2), trace], Manufacturer="Philips"
    )
    by_hand = read_diffusion([Scan(patient_id="", kind="dwi", path=tmp_path, b_value=(0, 800))])
    assert (
        gains(read_dce(tmp_path))
        == gains(read_dwi(tmp_path).values())
        == gains(by_hand.values())
        == [1, 0.4]
    )


def test_b_values_that_makers_leave_implicit(tmp_path):
    def ge(length):
        creators = {0x00190010: ("LO", "GEMS_ACQU_01"), 0x00430010: ("LO", "GEMS_PARM_01")}
        return creators | {
            0x001910BC: ("DS", length),
            0x00431030: ("SS", 16),
            0x00431039: ("IS", 800),
        }

    write_series(tmp_path / "ge", [TISSUE] * 2, [ge("0.5"), ge("1")], Manufacturer="GE")
    write_series(
        tmp_path / "canon", [TISSUE] * 2, [{}, {"DiffusionBValue": 900}], Manufacturer="Canon"
    )
    assert list(read_dwi(tmp_path / "ge")) == [200, 800] and list(read_dwi(tmp_path / "canon")) == [
        0,
        900,
    ]


def imported(folder, *series):
    """The gain of the analysed DCE phase, or None, and what the importer said."""
    for number, (name, levels, each) in enumerate(series, 1):
        volumes = [level * TISSUE for level in levels]
        write_series(
            folder / f"in/{number}", volumes, each, SeriesNumber=number, SeriesDescription=name
        )
    told = import_cohort("dicom", [folder / "in"], folder / "cohort", jobs=1)
    rows = select(read_cohort(folder / "cohort").scans.get("P1", ()), "dce")
    return gains(read_post_contrast(rows)[:1])[0] if rows else None, told


DIXON = [typed("DIXON", kind) for kind in ("IN_PHASE", "FAT", "WATER")]
WATER = [{"ImageType": ["DERIVED", "PRIMARY", "DIXON", "WATER"]}] * 2


@pytest.mark.parametrize(
    ("series", "gain", "said"),
    [
        ([("T1 pre", [1], None), ("T1 post", [2, 3], None)], 2, "as the phase before contrast"),
        (
            [("survey", [4, 6, 9], DIXON), ("dyn", [1], None), ("Ph1/dyn", [2], None)],
            2,
            "2 scan(s)",
        ),
        ([("dyn W", [1, 2], WATER)], 2, "1 scan"),
        ([("T1 +C", [2], None)], 2, "from after contrast?"),
        ([("ep2d", [1, 0.3, 0.3], None)], None, "does not enhance"),
        ([("dyn", [1, 1], None)], None, "does not enhance"),
    ],
    ids=["pre then several", "beside a Dixon", "Dixon water", "lone", "untagged DWI", "doubled"],
)
def test_the_importer_takes_a_dce_by_its_content(tmp_path, series, gain, said):
    found, told = imported(tmp_path, *series)
    assert found == gain and said in told


def test_one_site_s_ispy1_exams_get_their_fat_suppressed_series(data):
    index = pd.read_csv(data / "idc_index/ispy1_series.csv.gz")
    patients = read_clinical("ispy1", list(data.glob("clinical/ispy1_tcia/*.xlsx"))).patients
    series, _ = select_series("ispy1", index, patients)
    for who in ("ISPY1_1084", "ISPY1_1141", "ISPY1_1180"):
        names = series.query("PatientID == @who")["SeriesDescription"]
        side = patients.loc[who, "laterality"].title()
        assert set(names[names.str.contains("DCE|T1")]) == {f"DCE PRE {side}", f"DCE POST {side}"}


def test_bmmr2_s_split_column_and_withheld_outcomes(tmp_path):
    (tmp_path / "clinical.csv").write_text(
        "Patient ID DICOM,pcr,Split\nACRIN-6698-100001,pCR,Train\nACRIN-6698-100002,,Test\n"
    )
    ancillary = pd.DataFrame({"TCIA PATIENT ID": ["ACRIN-6698-100002"], "pcr": ["Non-pCR"]})
    ancillary.to_excel(
        tmp_path / "all.xlsx", sheet_name="ACRIN_6698_Patient_Cohorts_Clin", index=False
    )
    assert "1 patient(s) have no outcome" in import_cohort(
        "acrin6698", [tmp_path / "clinical.csv"], tmp_path / "a"
    )
    import_cohort("acrin6698", [tmp_path / "clinical.csv", tmp_path / "all.xlsx"], tmp_path / "b")
    patients = read_cohort(tmp_path / "b").patients
    assert patients[["pcr", "split"]].to_numpy().tolist() == [[1, "train"], [0, "test"]]


def test_interleaved_iq_is_no_rf(tmp_path):
    slow = np.sin(np.arange(400)[:, None] / 9 + np.random.default_rng(0).uniform(0, 6, (32, 1, 2)))
    np.save(tmp_path / "iq.npy", slow.reshape(32, 800))
    with pytest.raises(InputError, match="interleaved"):
        read_rf(tmp_path / "iq.npy", sampling_mhz=30, line_spacing_mm=0.3)


def test_a_downloader_s_own_error_is_one_message(data, tmp_path):
    class FullDisk:
        index = pd.read_csv(data / "idc_index/ispy1_series.csv.gz", nrows=300).assign(
            collection_id="ispy1"
        )

        def download_from_selection(self, *arguments, **options):
            raise RuntimeError("No space.")

    with pytest.raises(InputError, match="stopped: No space"):
        fetch_cohort("ispy1", tmp_path / "cohort", client=FullDisk())


def test_too_long_a_temporary_path_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("x" * 90)))
    with pytest.raises(InputError, match="TMPDIR"):
        run_study(tmp_path, tmp_path / "out")


def test_real_scans_raise_no_alarm(data, series, tmp_path):
    duke = [
        Scan(patient_id="P", kind="dce", path=data / f"dce/duke_153/{name}.nii.gz", phase=phase)
        for phase, name in enumerate(("pre", "first_pass"))
    ]
    patch = data / "dce/pyradiomics_breast1"
    for found in (
        survey_exam(duke),
        surveyed(dce=series(3), ser=series(31000), tumour_mask=series(32100), dwi=series(5)),
        surveyed(dce=patch / "breast1_image.nrrd", tumour_mask=patch / "breast1_label.nrrd"),
    ):
        assert not found.problems and found.readings
    import_cohort("dicom", [data / "dce/nact_pilot_br06_dicom"], tmp_path / "cohort", jobs=1)
    problems, remarks = check_cohort(tmp_path / "cohort", jobs=1)
    assert not problems and "dce at T0: phase 1 enhances over phase 0 (1)." in remarks
