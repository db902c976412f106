"""The breast region, on real scans and on phantoms whose truth is known."""

import numpy as np
import pytest
import SimpleITK as sitk
from exams import depth_below_air, harder_scans, read_exam, region_against
from scipy import ndimage

from pcr_study.data.geometry import from_standard, spacing_of, to_array, to_image, to_standard
from pcr_study.data.images import read_image
from pcr_study.errors import InputError
from pcr_study.simulate import scanner
from pcr_study.simulate.dce import breast_phantom
from pcr_study.topology.masking import cycle_masks, scan_region


def region_of(image, **aids):
    found = scan_region(image, **aids)
    assert not found.problems
    return from_standard(found.mask, image)


@pytest.fixture(scope="module")
def both():
    return breast_phantom(np.random.default_rng(5), shape=(50, 90, 140), layout="axial")


@pytest.mark.parametrize(
    ("layout", "shape"), [("sagittal", (48, 80, 80)), ("axial", (50, 90, 140))]
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_region_is_the_breast_of_that_side(layout, shape, side):
    phantom = breast_phantom(np.random.default_rng(5), shape=shape, layout=layout, laterality=side)
    region = region_of(phantom.phases[1], laterality=side)
    truth = {name: to_array(mask) > 0 for name, mask in phantom.regions.items()}
    assert region[truth["tumour"]].all()
    assert region[truth["breast"]].mean() > 0.8
    assert truth["breast"][region].mean() > 0.75
    assert (truth["air"] | truth["chest"] | truth["skin"])[region].mean() < 0.01


def test_the_tumour_picks_the_side_and_contradicts_a_wrong_one(both):
    scan, tumour = both.phases[0], both.regions["tumour"]
    assert np.array_equal(
        region_of(scan, tumour=tumour), region_of(scan, tumour=tumour, laterality="left")
    )
    assert region_of(scan).sum() > 1.8 * region_of(scan, tumour=tumour).sum()
    with pytest.raises(InputError, match="laterality is right, and the tumour is on the left"):
        cycle_masks(scan, tumour=tumour, laterality="right")


def test_any_region_holds_a_tumour_that_invades_the_chest(both):
    tumour = to_array(both.regions["tumour"]) > 0
    invading = np.logical_or.accumulate(tumour, axis=1)
    invading &= ~ndimage.binary_erosion(
        to_array(both.regions["chest"]), iterations=3, border_value=1
    )
    mask = to_image(invading, both.phases[0])
    assert not region_of(both.phases[0])[invading].all()
    for breast in (None, both.regions["breast"]):
        assert region_of(both.phases[0], tumour=mask, breast=breast)[invading].all()


@pytest.mark.parametrize("fat", ["bright", "as dark as air"])
def test_fat_need_not_be_grey(fat):
    phantom = breast_phantom(np.random.default_rng(2), shape=(48, 80, 80))
    truth = {name: to_array(mask) > 0 for name, mask in phantom.regions.items()}
    scan = to_array(phantom.phases[0]).astype(np.float32)
    is_fat = ~np.any([truth[name] for name in ("air", "skin", "chest", "gland", "tumour")], axis=0)
    air = scan[truth["air"]]
    scan[is_fat] = 5 * scan[is_fat] if fat == "bright" else np.resize(air, is_fat.sum())
    region = region_of(to_image(scan, phantom.phases[0]))
    assert region[truth["tumour"]].all()
    assert region[truth["breast"]].mean() > 0.7
    assert (truth["air"] | truth["chest"])[region].mean() < 0.05


@pytest.mark.parametrize("fault", ["noise", "no breast", "mask of air", "mask of a few voxels"])
def test_an_implausible_region_is_refused(fault):
    phantom = breast_phantom(np.random.default_rng(0))
    scan, breast = phantom.phases[1], None
    values, air = to_array(scan), to_array(phantom.regions["air"]) > 0
    if fault in ("noise", "no breast"):
        erased = np.ones_like(air) if fault == "noise" else to_array(phantom.regions["chest"]) == 0
        values[erased] = np.random.default_rng(0).choice(values[air], erased.sum())
    else:
        breast = phantom.regions["air" if fault == "mask of air" else "tumour"]
    with pytest.raises(InputError, match="implausible"):
        cycle_masks(to_image(values, scan), breast=breast)


@pytest.mark.parametrize("spacing", [1.0, 2.0, 4.0])
def test_noise_is_no_breast_on_any_grid(spacing):
    scan = sitk.GetImageFromArray(np.random.default_rng(0).rayleigh(size=[int(120 / spacing)] * 3))
    scan.SetSpacing([spacing] * 3)
    assert scan_region(scan).problems


def test_duke_has_no_air_or_skin_and_all_of_its_box(data):
    exam = read_exam("Duke 153")
    depth, box = depth_below_air(exam.before), to_array(exam.tumour) > 0
    masks = cycle_masks(exam.after, before=exam.before, tumour=exam.tumour)
    assert (depth[masks.breast] <= 2).mean() < 0.02
    assert (depth[masks.loops] <= 5).mean() < 0.1
    assert masks.breast[box].all()
    assert not masks.breast[..., 260:].any(), "the left breast"


@pytest.mark.parametrize("name", ["ISPY1_1002", "UCSF-BR-06"])
def test_real_regions_survive_harder_scans(data, name):
    exam = read_exam(name)
    breast = region_of(exam.before)
    for title, changes in harder_scans(breast).items():
        dice, held = region_against(exam, breast, *changes)
        assert dice > 0.75 and held > 0.9, title


def test_a_real_scan_that_faces_backwards_is_refused(data):
    scan = to_standard(read_exam("ISPY1_1002").before)
    backwards = to_image(to_array(scan)[:, ::-1].copy(), scan)
    assert "orientation" in scan_region(backwards).complaint


# Model-labelled from the middle slice: a point in the gland's back or the breast's middle, and one
# in the air, as shares of the height and the depth.
HARD = {
    1034: ((0.5, 0.52), (0.5, 0.3)),  # skin that is fainter than the noise's range
    1040: ((0.35, 0.45), (0.5, 0.1)),  # dark fat at the base
    1139: ((0.45, 0.6), (0.5, 0.1)),  # no chest in view
    1165: ((0.5, 0.6), (0.5, 0.2)),  # erased air
    1172: ((0.6, 0.34), (0.5, 0.1)),  # a thin breast in noisy air
}


@pytest.mark.parametrize("patient", HARD)
def test_poor_real_scans_keep_their_breast_and_leave_their_air(data, patient):
    scan = read_image(data / f"dce/ispy1_lowres_cohort/images/ISPY1_{patient}.nii.gz")
    found = scan_region(scan)
    middle = found.mask[..., found.mask.shape[2] // 2]
    breast, air = (tuple(np.multiply(point, middle.shape).astype(int)) for point in HARD[patient])
    assert not found.problems
    assert middle[breast] and not middle[air]


def test_faint_skin_wins_over_the_muscle_in_a_tilted_scan(data):
    scan = read_image(data / "dce/ispy1_lowres_cohort/images/ISPY1_1034.nii.gz")
    upright = to_image(region_of(scan), scan)
    expected = to_array(scanner.rotated(upright, (1, 0, 0), 15)) > 0.5
    assert region_of(scanner.rotated(scan, (1, 0, 0), 15))[expected].mean() > 0.7


def test_muscle_and_a_ghost_that_cannot_be_told_apart_are_refused(data):
    scan = read_image(data / "dce/ispy1_lowres_cohort/images/ISPY1_1184.nii.gz")
    assert "two outlines" in scan_region(scanner.ghosted(scan, 1, 0.08)).complaint


def test_the_region_ends_where_the_skin_has_flattened(data):
    scan = read_image(data / "dce/ispy1_lowres_cohort/images/ISPY1_1034.nii.gz")
    mask = scan_region(scan).mask
    assert not mask[-len(mask) // 10 :].any(), "the chest above the breast"


def test_a_view_that_cannot_hold_a_breast_names_the_spacing():
    scan = sitk.Image(breast_phantom(np.random.default_rng(0)).phases[0])
    scan.SetSpacing((spacing_of(scan)[::-1] / 1000).tolist())
    with pytest.raises(InputError, match="check the spacing"):
        cycle_masks(scan)


def test_a_real_patch_from_within_a_breast_is_all_breast(data):
    assert region_of(read_image(data / "dce/pyradiomics_breast1/breast1_image.nrrd")).all()
