import ast

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from radiomics.featureextractor import RadiomicsFeatureExtractor
from scipy import ndimage

from pcr_study.data.geometry import to_array, to_image
from pcr_study.errors import InputError
from pcr_study.features.radiomics import TooFewVoxels, extract_features

pytestmark = pytest.mark.quick

RESAMPLED = {"resampledPixelSpacing": [1.27, 1.27, 4]}


def tumour(centre=(8, 40, 50), radii=(2.5, 6, 5)):
    image = sitk.GetImageFromArray(
        500 + 900 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(16, 90, 100)), 1)
    )
    image.SetSpacing((1.5, 1.7, 3))
    offsets = (np.moveaxis(np.indices((16, 90, 100)), 0, -1) - centre) / radii
    return image, to_image(np.linalg.norm(offsets, axis=-1) < 1, image)


@settings(max_examples=12)
@given(
    st.tuples(st.integers(0, 15), st.integers(0, 89), st.integers(0, 99)),
    st.sampled_from([0.5, 2.5]),
    st.sampled_from(
        [{}, RESAMPLED, {"binCount": 16}, RESAMPLED | {"normalize": True, "binWidth": 0.2}]
    ),
)
def test_values_equal_a_stock_call(centre, thickness, options):
    image, mask = tumour(centre, (thickness, 6, 5))
    stock = RadiomicsFeatureExtractor(**options).execute(image, mask)
    expected = {name: float(value) for name, value in stock.items() if name.startswith("original")}
    assert extract_features(image, mask, **options) == pytest.approx(
        expected, rel=1e-6, abs=1e-9, nan_ok=True
    )


def test_filters_equal_a_stock_call():
    extractor = RadiomicsFeatureExtractor(sigma=[2.0])
    extractor.enableImageTypeByName("LoG")
    stock, ours = (
        extractor.execute(*tumour()),
        extract_features(*tumour(), image_types=["Original", "LoG"], sigma=[2.0]),
    )
    assert len(ours) == 200 and ours == pytest.approx({name: float(stock[name]) for name in ours})


@pytest.mark.parametrize("kind", ["firstorder", "glcm", "gldm", "glrlm", "glszm", "ngtdm", "shape"])
def test_the_published_values_of_breast1(data, kind):
    folder = data / "dce/pyradiomics_breast1"
    baseline = pd.read_csv(folder / f"baseline/baseline_{kind}.csv", index_col=0)["breast1"]
    options = ast.literal_eval(baseline["diagnostics_Configuration_Settings"])
    ours = extract_features(
        *(sitk.ReadImage(folder / f"breast1_{part}.nrrd") for part in ("image", "label")),
        classes=[kind],
        **options,
    )
    shared = [name for name in ours if name in baseline]
    assert len(shared) >= len(ours) - 1
    assert [ours[name] for name in shared] == pytest.approx(
        baseline[shared].astype(float).tolist(), rel=1e-6
    )


def test_a_far_nan_and_an_untidy_mask_change_nothing():
    image, mask = tumour()
    expected, values = extract_features(image, mask, **RESAMPLED), to_array(image)
    values[0, 0, 0] = np.nan
    assert (
        extract_features(
            to_image(values, image), sitk.DICOMOrient(mask[:, :, 4:13] * 255, "PIR"), **RESAMPLED
        )
        == expected
    )


def test_bad_masks_are_named():
    image, mask = tumour()
    mask.SetOrigin((400, 0, 0))
    with pytest.raises(InputError, match="lies off its image"):
        extract_features(image, mask)
    with pytest.raises(TooFewVoxels, match="too few voxels"):
        extract_features(*tumour(radii=(0.5, 0.5, 0.5)))
