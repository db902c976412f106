import numpy as np
import pytest
import SimpleITK as sitk
from dicom_writer import write_series
from hypothesis import given
from hypothesis import strategies as st

from pcr_study.data.dicom import read_dce
from pcr_study.data.geometry import from_standard, same_grid, to_array, to_image, to_standard
from pcr_study.data.images import read_image, read_mask
from pcr_study.errors import InputError

pytestmark = pytest.mark.quick

VOLUME = np.random.default_rng(0).integers(1, 900, (6, 10, 12)).astype(np.int16)


def placed(array=VOLUME):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing((0.8, 0.9, 2.5))
    image.SetOrigin((-40, 12, 7))
    return image


@pytest.mark.parametrize("ending", ["nii", "nii.gz", "nrrd", "mha"])
def test_files_keep_their_geometry_and_truncation_is_named(tmp_path, ending):
    path, image = tmp_path / f"scan.{ending}", sitk.DICOMOrient(placed(), "PIR")
    sitk.WriteImage(image, path)
    read = read_image(path)
    assert same_grid(read, image) and np.array_equal(to_array(read), to_array(image))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_a_header_that_promises_too_much_is_refused_unread(tmp_path):
    (tmp_path / "huge.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    with pytest.raises(InputError, match="over the limit"):
        read_image(tmp_path / "huge.mha")


@given(st.permutations(["LR", "PA", "SI"]), st.tuples(*[st.integers(0, 1)] * 3))
def test_standard_orientation_is_undone(axes, sides):
    image = sitk.DICOMOrient(
        placed(), "".join(axis[side] for axis, side in zip(axes, sides, strict=True))
    )
    assert np.array_equal(to_array(to_standard(image)), VOLUME)
    assert np.array_equal(from_standard(VOLUME, image), to_array(image))


def test_real_dce_equals_itk_and_the_tumour_is_the_trials(series):
    phases = read_dce(series(3))
    expected = sitk.ReadImage([str(path) for path in sorted(series(3).iterdir())[60:120]])
    assert same_grid(to_standard(phases[1]), to_standard(expected))
    assert np.array_equal(to_array(to_standard(phases[1])), to_array(to_standard(expected)))
    tumour = to_array(read_mask(series(32100), phases[1])) > 0
    assert tumour.sum() == 4350
    assert np.allclose(
        [to_array(phase)[tumour].mean() for phase in phases], [65.2, 147.1, 137.7], atol=0.05
    )


def test_phases_follow_time_and_not_file_order(tmp_path):
    write_series(
        tmp_path,
        [VOLUME + 2, VOLUME, VOLUME + 1],
        [{"AcquisitionTime": time} for time in ("1203", "1201", "1202")],
    )
    assert [(to_array(phase) - VOLUME).max() for phase in read_dce(tmp_path)] == [0, 1, 2]


@pytest.mark.parametrize("change", ["reoriented", "cropped", "shifted", "255", "fractional"])
def test_masks_as_they_come(tmp_path, change):
    inside = np.zeros(VOLUME.shape, np.uint8)
    inside[2:4, 3:7, 4:6] = 1
    mask = to_image(
        {"255": inside * 255, "fractional": 0.1 + 0.8 * inside}.get(change, inside), placed()
    )
    mask = {"reoriented": sitk.DICOMOrient(mask, "PIR"), "cropped": mask[2:8, :, 2:4]}.get(
        change, mask
    )
    if change == "shifted":
        mask.SetOrigin(np.add(mask.GetOrigin(), 0.004).tolist())
    sitk.WriteImage(mask, tmp_path / "mask.nrrd")
    assert np.array_equal(to_array(read_mask(tmp_path / "mask.nrrd", placed())), inside)
