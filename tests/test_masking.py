import numpy as np
import pytest
import SimpleITK as sitk

from pcr_study.data.dicom import read_dce
from pcr_study.data.geometry import to_array, to_image, to_standard
from pcr_study.data.images import read_mask
from pcr_study.simulate.dce import breast_phantom
from pcr_study.topology.masking import cycle_masks
from pcr_study.topology.persistence import persistence


@pytest.mark.parametrize(
    ("layout", "shape"), [("sagittal", (48, 80, 80)), ("axial", (50, 90, 140))]
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_region_is_the_breast_of_that_side(layout, shape, side):
    phantom = breast_phantom(np.random.default_rng(5), shape=shape, layout=layout, laterality=side)
    region = cycle_masks(phantom.phases[1], laterality=side).breast
    truth = {name: to_array(mask) > 0 for name, mask in phantom.regions.items()}
    assert region[truth["tumour"]].all() and region[truth["breast"]].mean() > 0.8
    assert (
        truth["breast"][region].mean() > 0.75
        and (truth["air"] | truth["chest"])[region].mean() < 0.01
    )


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


def test_real_loops_lie_in_fibroglandular_tissue(series):
    image = read_dce(series(3))[1]
    gland, tumour = (to_array(read_mask(series(number), image)) > 0 for number in (32001, 32100))
    masks = cycle_masks(image)
    assert gland[masks.loops].mean() >= 2 * gland[masks.breast].mean()
    assert masks.breast[gland].mean() >= 0.85 and masks.breast[tumour].all()


def test_real_diagrams_equal_gudhi(series):
    import gudhi

    f = -to_array(read_dce(series(3))[1])[20:44, 70:170, 40:140].astype(float)
    reference, ours = gudhi.CubicalComplex(vertices=f), persistence(f)
    reference.compute_persistence()
    for dim in range(3):
        assert sorted(ours.diagram(dim).tolist()) == sorted(
            reference.persistence_intervals_in_dimension(dim).tolist()
        )
