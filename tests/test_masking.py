import numpy as np
import pytest
import SimpleITK as sitk
from exams import agreement, loops_of, other_scanners, read_exam
from scipy import ndimage

from pcr_study.data.dicom import read_dce
from pcr_study.data.geometry import to_array, to_image, to_standard
from pcr_study.data.images import read_mask
from pcr_study.simulate.dce import breast_phantom
from pcr_study.topology.masking import cycle_masks
from pcr_study.topology.persistence import persistence


def test_masks_depend_on_neither_storage_order_nor_gain():
    image = breast_phantom(np.random.default_rng(1)).phases[1]
    other = sitk.DICOMOrient(image, "RAI") * 4
    first, second = cycle_masks(image), cycle_masks(other)
    assert first.loops.any() and first.bubbles.any()
    for name in ("breast", "loops", "bubbles"):
        masks = (
            to_image(getattr(found, name), like)
            for found, like in ((first, image), (second, other))
        )
        assert np.array_equal(*(to_array(to_standard(mask)) for mask in masks))


def test_real_loops_lie_on_bright_tissue(series):
    image = read_dce(series(3))[1]
    bright, tumour = (to_array(read_mask(series(number), image)) > 0 for number in (32001, 32100))
    masks = cycle_masks(image)
    assert bright[masks.loops].mean() >= 2 * bright[masks.breast].mean()
    assert masks.breast[bright].mean() >= 0.85 and masks.breast[tumour].all()


@pytest.mark.parametrize("name", ["ISPY1_1002", "UCSF-BR-06"])
def test_real_loops_belong_to_the_patient(data, name):
    exam = read_exam(name)
    plain = loops_of(exam.before, exam.after)
    changes = other_scanners(plain.breast)
    for title, limit in {
        "zero-filled": 0.1,
        "shifted": 0.25,
        "noisier": 0.25,
        "shaded": 0.1,
    }.items():
        change = changes[title]
        count, near = agreement(plain, loops_of(change(exam.before), change(exam.after)))
        assert abs(count) <= limit and near >= 0.7, title


@pytest.mark.parametrize("seed", range(4))
def test_a_ring_is_one_closed_loop_on_any_grid(seed):
    rng = np.random.default_rng(seed)
    spacing = rng.uniform(0.5, 2.2, 3)
    z, y, x = np.ix_(*(np.arange(-30, 30, step) for step in spacing))
    from_ring = np.hypot(np.hypot(y, x) - 15, z)
    values = 20 + 80 * np.exp(-((from_ring / 5) ** 2)) + rng.normal(0, 1, from_ring.shape)
    image = sitk.GetImageFromArray(values)
    image.SetSpacing(spacing[::-1].tolist())
    masks = cycle_masks(image, region="whole", kept=1)
    assert from_ring[masks.loops].max() < 4 and not masks.bubbles.any()
    assert ndimage.label(~masks.loops.any(axis=0))[1] == 2, "an inside and an outside"


def test_the_literal_recipe_is_persistence_of_the_voxels():
    values = np.random.default_rng(0).integers(1, 200, (9, 12, 11)).astype(np.float32)
    image = sitk.GetImageFromArray(values)
    image.SetSpacing((0.7, 0.7, 2.5))
    masks = cycle_masks(image, region="whole", standardise=False, floor=0)
    plain = persistence(-values)
    for dim, mask in ((1, masks.loops), (2, masks.bubbles)):
        kept = int(np.ceil(0.3 * len(plain.diagram(dim))))
        assert np.array_equal(mask, plain.mask(dim, slice(kept)))


def test_real_diagrams_equal_gudhi(series):
    import gudhi

    f = -to_array(read_dce(series(3))[1])[20:44, 70:170, 40:140].astype(float)
    reference, ours = gudhi.CubicalComplex(vertices=f), persistence(f)
    reference.compute_persistence()
    for dim in range(3):
        assert sorted(ours.diagram(dim).tolist()) == sorted(
            reference.persistence_intervals_in_dimension(dim).tolist()
        )
