import h5py
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.ndimage import uniform_filter
from skimage.feature import graycomatrix, graycoprops
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from pcr_study.errors import InputError
from pcr_study.models.balanced import balanced_sets
from pcr_study.models.tiny import LEARNING_RATE, PENALTY, fit_networks, network_probabilities
from pcr_study.qus.calibration import Phantom, calibrate
from pcr_study.qus.maps import parametric_maps
from pcr_study.qus.regions import read_rf_region
from pcr_study.qus.rf import RF, read_rf
from pcr_study.qus.texture import texture
from pcr_study.simulate.rf import Probe, Tissue, rf_frame

pytestmark = pytest.mark.quick

PROBE, GLASS, TABLE = Probe(192, 1400, 40, 0.118), Tissue(0.6, 40, 22), np.arange(1.0, 13)
PHANTOM = Phantom(0.6, 1540, TABLE, 10 * GLASS.amplitude(TABLE) ** 2)
FRAMES = np.random.default_rng(0).integers(-999, 999, (2, 20, 300)).astype("<i2")
HEADER = [16, 2, 20, 300, 16, *[0] * 8, 2, 0, 40_000_000, 0, 256, 0]


def simulated(seed, *tissues, frames=1):
    rng = np.random.default_rng(seed)
    return RF(
        np.stack([rf_frame(rng, *tissues, probe=PROBE, noise=1e-6) for _ in range(frames)]),
        40,
        0.118,
    )


@pytest.fixture(scope="module")
def reference():
    return calibrate(simulated(0, GLASS, frames=4), band_mhz=(3, 8))


@pytest.mark.parametrize("attenuation", [0.3, 0.9, 1.5])
def test_attenuation_of_a_20_mm_core(reference, attenuation):
    core = np.zeros((192, 1400), bool)
    core[10:180, 200:1240] = True
    rf = simulated(1, Tissue(0.7), [(Tissue(attenuation), core)])
    assert parametric_maps(
        rf, reference, phantom=PHANTOM, core=core, names=["SS"]
    ).ace == pytest.approx(attenuation, abs=0.08)


@pytest.mark.parametrize("diameter", [100, 150, 200])
def test_size_concentration_and_spectral_fit(reference, diameter):
    tissue, band = Tissue(0.8, diameter, -6), reference.frequencies_mhz
    maps = parametric_maps(simulated(2, tissue), reference, phantom=PHANTOM, tissue_attenuation=0.8)
    slope, intercept = np.polyfit(
        band, 20 * np.log10(tissue.amplitude(band) / GLASS.amplitude(band)), 1
    )
    assert np.nanmedian(maps["ASD"]) == pytest.approx(diameter, rel=0.08)
    assert np.nanmedian(maps["AAC"]) == pytest.approx(-6, abs=1.5)
    assert maps["SS"].mean() == pytest.approx(slope, abs=0.3)
    assert maps["MBF"].mean() == pytest.approx(intercept + 5.5 * slope, abs=1)


@pytest.mark.parametrize("spacing", [0.4, 0.7, 1.0])
def test_spacing(reference, spacing):
    assert np.nanmedian(
        parametric_maps(simulated(3, Tissue(spacing_mm=spacing)), reference)["SAS"]
    ) == pytest.approx(spacing, rel=0.05)


def test_maps_equal_a_loop_over_windows_and_blank_lines_are_nan():
    samples = simulated(4, Tissue()).samples
    samples[0, 100:130] = 0
    maps = parametric_maps(RF(samples, 40, 0.118), band_mhz=(3, 8), min_snr_db=0)
    lines, frequencies = (
        samples[0] - samples[0].mean(axis=1, keepdims=True),
        np.fft.rfftfreq(256, 1 / 40),
    )
    band, taper = (frequencies >= 3) & (frequencies <= 8), np.hanning(104)
    for column, row in [(0, 0), (40, 77), (175, 216)]:
        power = np.abs(
            np.fft.rfft(lines[column : column + 17, 6 * row : 6 * row + 104] * taper, 256)
        ) ** 2 / (taper @ taper)
        expected = np.polyfit(frequencies[band], 10 * np.log10(power.mean(axis=0)[band]), 1)
        assert [maps["SS"][column, row], maps["SI"][column, row]] == pytest.approx(
            expected, abs=1e-3
        )
    assert not maps.calibrated and list(maps) == ["MBF", "SS", "SI"]
    assert np.flatnonzero(np.isnan(maps["MBF"][:, 5])).tolist() == list(range(100, 114))


def test_real_maps_follow_the_b_mode(data):
    rf = read_rf(data / "rf/itkultrasound/MouseLiverRF.mha")
    assert rf.samples.shape == (4, 128, 1536) and rf.sampling_mhz == pytest.approx(60, rel=0.002)
    assert (
        read_rf_region(data / "rf/itkultrasound/MouseLiverRF-label.mha", rf).shape
        == rf.samples.shape
    )
    maps = parametric_maps(rf, band_mhz=(5, 15))
    picture = sitk.GetArrayFromImage(sitk.ReadImage(data / "rf/itkultrasound/MouseLiverB.mha"))[
        0
    ].T.repeat(3, axis=1)
    brightness = maps.grid.at_centres(
        uniform_filter(picture.astype(float), (maps.grid.lines, maps.grid.samples // 2))
    )
    assert np.corrcoef(brightness[maps.usable], maps["MBF"][maps.usable])[0, 1] > 0.8
    # Its noise floor shows only in the deepest few millimetres.
    assert maps.usable[:, maps.grid.depths_cm < 1.4].mean() > 0.98
    assert maps.usable[:, -1].mean() < 0.5
    with pytest.raises(InputError, match="B-mode"):
        read_rf(data / "rf/itkultrasound/MouseLiverB.mha")


def test_a_phantom_with_other_settings_is_refused():
    with pytest.raises(InputError, match="sampling rate of 20"):
        parametric_maps(RF(FRAMES, 40, 0.2), RF(FRAMES, 20, 0.2))


def test_texture_equals_scikit_images():
    grey = np.random.default_rng(0).integers(0, 16, (30, 40))
    matrices = graycomatrix(grey, [1], np.arange(4) * np.pi / 4, 16, symmetric=True, normed=True)
    expected = [graycoprops(matrices, name).mean() for name in ("contrast", "correlation", "ASM")]
    assert texture(grey.astype(float), distances=[1], clip_percent=0)[:3] == pytest.approx(expected)


def test_containers_give_the_same_rf(tmp_path):
    np.savez(tmp_path / "a.npz", rf=FRAMES, fs=40e6, line_spacing_mm=0.2)
    savemat(tmp_path / "old.mat", {"scan": {"data": FRAMES.T, "fs": 40.0, "line_spacing_mm": 0.2}})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        for name, value in {"RF": FRAMES, "fs": [[40e6]], "line_spacing_mm": [[0.2]]}.items():
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in ("a.npz", "old.mat", "new.mat"):
        rf = read_rf(tmp_path / name)
        assert np.array_equal(rf.samples, FRAMES) and (rf.sampling_mhz, rf.line_spacing_mm) == (
            40,
            0.2,
        )


def test_polygon_b_mode_and_rf_masks_agree(tmp_path):
    rf, expected = RF(FRAMES[:1], 40, 0.2), np.zeros((1, 20, 300), bool)
    expected[0, 5:15, 90:210] = True
    np.save(tmp_path / "rf.npy", expected[0].T)
    sitk.WriteImage(
        sitk.GetImageFromArray(255 * expected[0].T[::3].astype(np.uint8)), tmp_path / "b.png"
    )
    (tmp_path / "p.csv").write_text("lateral_mm,depth_mm\n0.9,1.72\n2.9,1.72\n2.9,4.03\n0.9,4.03\n")
    assert all(
        np.array_equal(read_rf_region(tmp_path / name, rf), expected)
        for name in ("rf.npy", "b.png", "p.csv")
    )


@given(
    st.dictionaries(
        st.integers(0, 18), st.integers(-(2**31), 2**31 - 1) | st.integers(-2, 600), max_size=3
    ),
    st.just(0) | st.integers(-24076, 40),
    st.booleans(),
)
def test_a_fuzzed_rf_file_is_read_right_or_refused(tmp_path_factory, changes, extra, tagged):
    header = np.array([changes.get(index, value) for index, value in enumerate(HEADER)], "<i4")
    content = header.tobytes() + b"".join(b"tag!" * tagged + frame.tobytes() for frame in FRAMES)
    path = tmp_path_factory.mktemp("rf") / "scan.rf"
    path.write_bytes((content + bytes(40))[: len(content) + extra])
    try:
        rf = read_rf(path)
    except InputError:
        assert changes or extra
    else:
        assert rf.samples.shape == tuple(header[1:4])
        assert extra or changes.keys() & {1, 2, 3} or np.array_equal(rf.samples, FRAMES)


def test_balanced_sets_draw_every_patient():
    y = (np.arange(100) >= 17).astype(int)
    sets = balanced_sets(y, np.random.default_rng(0))
    assert sets.shape[1:] == (2, 17) and (y[sets] == [[0], [1]]).all()
    assert len(np.unique(sets)) == 100 > len(np.unique(sets[:-1]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_batched_networks_are_as_good_as_scikit_learns():
    rng, y = np.random.default_rng(0), np.arange(524) % 2
    X = rng.normal(size=(20, 524, 5)) + np.outer(y - 0.5, [1, 1, 0, 0, 0])
    ours = network_probabilities(fit_networks(X[:, :24], y[:24], 5, rng), X[:, 24:])
    peer = MLPClassifier(
        (5,),
        "tanh",
        alpha=PENALTY,
        learning_rate_init=LEARNING_RATE,
        n_iter_no_change=200,
        random_state=0,
    )
    theirs = [peer.fit(each[:24], y[:24]).predict_proba(each[24:])[:, 1] for each in X]
    assert (
        np.mean(
            [
                roc_auc_score(y[24:], a) - roc_auc_score(y[24:], b)
                for a, b in zip(ours, theirs, strict=True)
            ]
        )
        > -0.02
    )
