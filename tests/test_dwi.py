import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from dicom_writer import write_enhanced_dwi, write_series
from hypothesis import given
from hypothesis import strategies as st

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.data.cohort import Scan
from pcr_study.data.dicom import read_dce, read_dwi
from pcr_study.data.diffusion import read_diffusion
from pcr_study.data.geometry import same_grid, to_array, to_standard
from pcr_study.data.images import read_image, read_mask, read_volumes
from pcr_study.dwi.decomposition import decompose, fit_adc
from pcr_study.dwi.enhancement import enhancement_ratio
from pcr_study.errors import InputError
from pcr_study.methods.pddwi.maps import diffusion_features
from pcr_study.methods.pddwi.models import pddwi_models
from pcr_study.methods.pddwi.quality import diffusion_quality
from pcr_study.pipeline.opening import open_study

pytestmark = pytest.mark.quick

FLAT = np.ones((3, 4, 5))


def levels(images):
    return {b: float(to_array(image).mean()) for b, image in images.items()}


@given(st.lists(st.integers(0, 30), min_size=2, max_size=7, unique=True), st.integers(0, 99))
def test_adc_equals_a_fit_of_each_voxel(steps, seed):
    b, signal = 50.0 * np.array(steps), np.random.default_rng(seed).uniform(1, 999, (len(steps), 4))
    assert np.allclose(
        fit_adc(signal, b), [-np.polyfit(b, np.log(voxel), 1)[0] for voxel in signal.T]
    )


def test_no_signal_is_invalid_and_maps_are_named_for_their_b_values():
    assert np.isnan(fit_adc(np.array([[5, 0, np.nan], [0, 3, 1]]), [0, 800])).all()
    assert list(decompose(np.ones(4), [1000, 0, 50, 400])) == [
        "ADC 0-50",
        "ADC 400-1000",
        "ADC 0-1000",
        "F",
    ]


def test_osipi_tissues(data):
    tissues = json.loads((data / "dwi/osipi_ivim_simulated/generic.json").read_text())
    b = tissues.pop("config")["bvalues"]
    for name, truth in tissues.items():
        maps = decompose(np.abs(truth["data"]), b, split_b=350)
        assert maps["ADC 350-1000"] == pytest.approx(truth["D"], rel=0.05), name
        assert maps["F"] == pytest.approx(truth["f"], abs=0.02), name


def test_real_ge_series_equals_dcm2niix(data):
    folder = data / "dwi/dcm_qa_ge"
    ours, expected = (
        read_dwi(folder),
        read_diffusion([Scan(patient_id="", kind="dwi", path=folder / "Ax_DWI_TENSOR_R2_1.nii")]),
    )
    assert list(ours) == list(expected) == [0, 1000]
    for b in ours:
        first, second = to_standard(ours[b]), to_standard(expected[b])
        assert same_grid(first, second) and np.allclose(to_array(first), to_array(second))


def test_real_breast_dwi_has_its_adc_and_no_decomposition(series):
    images = read_dwi(series(5))
    signal = np.stack([to_array(image) for image in images.values()])
    assert list(images) == list(read_dwi(series(6))) == [0, 600]
    adc = fit_adc(signal, [0, 600])[signal[0] >= np.percentile(signal[0], 95)]
    assert np.nanmedian(adc) == pytest.approx(1.9e-3, abs=5e-5)
    with pytest.raises(InputError, match=r"Two b-values .* allow no decomposition"):
        decompose(signal, [0, 600])


def test_ser_equals_the_trials(series):
    phases = read_dce(series(3))
    ours, theirs = (
        enhancement_ratio(*map(to_array, phases)),
        to_array(
            sitk.Resample(
                read_image(series(31000)), phases[0], interpolator=sitk.sitkNearestNeighbor
            )
        ),
    )
    tumour = (to_array(read_mask(series(32100), phases[0])) > 0) & np.isfinite(ours)
    assert tumour.sum() > 4000 and np.percentile(np.abs(ours - theirs)[tumour], 95) < 0.002


MAKERS = {
    "GE MEDICAL SYSTEMS": lambda b: {
        0x00430010: ("LO", "GEMS_PARM_01"),
        0x00431039: ("IS", [b and b + 10**9, 8, 0, 0]),
    },
    "SIEMENS": lambda b: {0x00190010: ("LO", "SIEMENS MR HEADER"), 0x0019100C: ("IS", b)},
    "Philips": lambda b: {
        0x20010010: ("LO", "Philips Imaging DD 001"),
        0x20011003: ("FL", b or 0.001),
    },
    "ACRIN's TRACE": lambda b: {"DiffusionBValue": b},
}


@pytest.mark.parametrize("maker", MAKERS)
def test_each_makers_b_values(tmp_path, maker):
    write_series(
        tmp_path,
        [FLAT * level for level in (30, 90, 50)],
        [MAKERS[maker](b) for b in (800, 0, 800)],
        Manufacturer=maker,
    )
    assert levels(read_dwi(tmp_path)) == {0: 90, 800: 40}


def test_philips_scaling_trace_and_appended_adc(tmp_path):
    def tags(b, direction, slope, kind="M_SE"):
        private = {
            0x20011004: ("CS", direction),
            0x20050010: ("LO", "Philips MR Imaging DD 001"),
            0x2005100E: ("FL", slope),
        }
        return (
            MAKERS["Philips"](b)
            | private
            | {
                "RescaleSlope": 3 * slope,
                "RescaleIntercept": 0,
                "ImageType": ["ORIGINAL", "PRIMARY", kind],
            }
        )

    each = [tags(0, "P", 1), tags(800, "P", 2), tags(800, "I", 4), tags(800, "I", 1, "ADC")]
    write_series(tmp_path, [FLAT * 100] * 4, each, Manufacturer="Philips")
    assert levels(read_dwi(tmp_path)) == {0: 100, 800: 25}


def test_enhanced_dicom(tmp_path):
    write_enhanced_dwi(tmp_path / "dwi.dcm", [FLAT * 20, FLAT * 80], [600, 0])
    assert levels(read_dwi(tmp_path)) == {0: 80, 600: 20}


def test_unknown_b_is_never_guessed_and_scans_csv_can_give_it(tmp_path):
    write_series(tmp_path, [FLAT * 80, FLAT * 20], SeriesDescription="DWI b0 b800")
    with pytest.raises(InputError, match=r"b_value in scans\.csv"):
        read_dwi(tmp_path)
    assert levels(
        read_diffusion([Scan(patient_id="", kind="dwi", path=tmp_path, b_value=(0, 800))])
    ) == {0: 80, 800: 20}


def test_patients_keep_what_they_have(tmp_path):
    cohort = tmp_path / "cohort"
    simulate_cohort(cohort, patients=3, modalities=["dwi"], jobs=1)
    scans = pd.read_csv(cohort / "scans.csv").query(
        "not (patient_id == 'SIM0-0001' and visit == 'T1')"
    )
    split = scans.query("patient_id == 'SIM0-0002' and visit == 'T1' and kind == 'dwi'")
    rows = []
    for b, volume in zip(
        (0, 100, 600, 800), read_volumes(cohort / split["path"].item()), strict=True
    ):
        sitk.WriteImage(volume, cohort / f"b{b}.nrrd")
        rows += [split.assign(path=f"b{b}.nrrd", b_value=b)] * (b != 100)
    pd.concat([scans.drop(split.index), *rows]).to_csv(cohort / "scans.csv", index=False)
    vanished = cohort / "scans/SIM0-0003/dwi_mask_T2.nii.gz"
    sitk.WriteImage(read_image(vanished) * 0, vanished)

    study = open_study(cohort, tmp_path / "results", jobs=1)
    statuses = diffusion_quality(study).measures["status"].tolist()
    features = diffusion_features(study)
    assert (
        "no DWI at T1" in statuses[0]
        and "T1: has b = 0, 600, 800" in statuses[1]
        and "T2: the tumour has vanished" in statuses[2]
    )
    assert features["T1 ADC 0-800 original_firstorder_Mean"].notna().tolist() == [False, True, True]
    assert features["T1 F original_firstorder_Mean"].notna().tolist() == [False, False, True]
    assert features["T2 DWI original_shape_VoxelVolume"].iloc[2] == 0
    assert (features["T0 F original_firstorder_Entropy"] > 1).all(), "the bins suit the units"
    for model in pddwi_models(study):
        assert len(model.inputs) == 3 and model.inputs.columns.str.contains(
            "T2 "
        ).any() == model.name.endswith("T2")
