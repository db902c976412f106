"""The three full-quality exams, and how masks of them are judged. The tests use this too."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from common import DATA, series
from scipy import ndimage
from scipy.spatial import KDTree

from pcr_study.data.dicom import read_dce
from pcr_study.data.geometry import index_to_world, spacing_of, to_array, to_image
from pcr_study.data.images import read_image, read_mask
from pcr_study.simulate import scanner
from pcr_study.topology.masking import placed_masks, scan_region, scan_topology

NAMES = ["ISPY1_1002", "UCSF-BR-06", "Duke 153"]


@dataclass(frozen=True)
class Exam:
    before: sitk.Image
    after: sitk.Image
    tumour: sitk.Image


def read_exam(name):
    if name == "Duke 153":
        before = read_image(DATA / "dce/duke_153/pre.nii.gz")
        box = np.zeros(before.GetSize()[::-1], bool)
        box[60:78, 46:82, 89:124] = True
        after = read_image(DATA / "dce/duke_153/first_pass.nii.gz")
        return Exam(before, after, to_image(box, before))
    if name == "ISPY1_1002":
        before, after, _ = read_dce(series(3))
        return Exam(before, after, read_mask(series(32100), before))
    folder = DATA / "dce/nact_pilot_br06_dicom"
    before, after, _ = read_dce(folder / "dce")
    # This segmentation is all the bright tissue in the reader's box; the tumour is what enhances.
    tissue = to_array(read_mask(folder / "voi_tissue_seg", before)) > 0
    enhances = to_array(after) >= 1.7 * to_array(before)
    return Exam(before, after, to_image(tissue & enhances, before))


def depth_below_air(before):
    """Millimetres inside Duke 153's body, by a threshold that was read off that one scan."""
    body = ndimage.gaussian_filter(to_array(before).astype(np.float32), 1) > 40
    body[:, 260:] = True  # the chest, where dark lung is not the air in question
    body = ndimage.binary_fill_holes(body, axes=(1, 2))[:, :280]
    depth = np.full(before.GetSize()[::-1], np.inf, np.float32)
    depth[:, :280] = ndimage.distance_transform_edt(body, sampling=spacing_of(before))
    return depth


@dataclass(frozen=True)
class Loops:
    """How many there are, where their voxels lie in the patient, and the region that they are in."""

    count: int
    places: np.ndarray
    breast: np.ndarray


def loops_of(before, after):
    """The steps of `cycle_masks`, which does not give the count. The region has no tumour to help."""
    region = scan_region(before, laterality="right")
    assert not region.problems, region.problems
    found = scan_topology(after, region.mask)
    masks = placed_masks(after, region.mask, found, kept=0.3, dilation=0)
    places = np.argwhere(masks.loops)[:, ::-1] @ index_to_world(after).T + after.GetOrigin()
    return Loops(len(found.diagram(1)), places, masks.breast)


def agreement(first, second):
    """The change in the count, and the lesser share of loop voxels within 2 mm of the other's."""
    shares = [
        (KDTree(one.places).query(other.places)[0] <= 2).mean()
        for one, other in ((first, second), (second, first))
    ]
    return second.count / first.count - 1, min(shares)


def other_scanners(breast, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "zero-filled": scanner.zero_filled,
        "shifted": scanner.shifted,
        "noisier": lambda image: scanner.noisier(image, breast, 1.4, rng),
        "thicker": scanner.thicker,
        "shaded": lambda image: scanner.shaded(image, (0.5, -1, 0.5), 2),
    }


def _turned(about, degrees):
    return lambda image: scanner.rotated(image, about, degrees)


def _same(image):
    return image


def harder_scans(breast):
    """Changes that have misled the region: for each, what it does to a scan and to a mask."""
    rng = np.random.default_rng(0)

    def no_chest(image):
        upright = sitk.DICOMOrient(to_image(breast, image), "LPS")
        depths = np.flatnonzero(to_array(upright).any(axis=(0, 2)))
        keep = ndimage.maximum_filter(to_array(upright), 9)
        keep[:, : depths[0]] = keep[:, depths].max(axis=1, keepdims=True)
        keep[:, int(np.quantile(depths, 0.6)) :] = 0
        return scanner.cropped(sitk.DICOMOrient(image, "LPS"), keep)

    return {
        "tilted 15°": (_turned((1, 0, 0), 15),) * 2,
        "tilted −15°": (_turned((1, 0, 0), -15),) * 2,
        "turned 15°": (_turned((0, 0, 1), 15),) * 2,
        "cropped to the breast's front": (no_chest, no_chest),
        "shaded 3 to 1, front to back": (lambda scan: scanner.shaded(scan, (0, -1, 0), 3), _same),
        "shaded 3 to 1, obliquely": (lambda scan: scanner.shaded(scan, (1, 1, 1), 3), _same),
        "ghosts of 8% along columns": (lambda scan: scanner.ghosted(scan, 1, 0.08), _same),
        "ghosts of 8% along rows": (lambda scan: scanner.ghosted(scan, 2, 0.08), _same),
        "twice the noise": (lambda scan: scanner.noisier(scan, breast, 2, rng), _same),
    }


def _upright(image):
    return to_array(sitk.DICOMOrient(image, "LPS")) > 0.5


def region_against(exam, breast, change_scan, change_mask):
    """For a changed scan, unaided: Dice with the changed region, and the tumour's share held.

    The tumour counts only where the plain region holds it, since part of it can be in the skin.
    """
    region = scan_region(change_scan(exam.before), laterality="right")
    assert not region.problems, region.problems
    held = breast & (to_array(exam.tumour) > 0)
    expected, tumour = (
        _upright(change_mask(to_image(mask, exam.before))) for mask in (breast, held)
    )
    dice = 2 * (region.mask & expected).sum() / (region.mask.sum() + expected.sum())
    return dice, region.mask[tumour].mean()
