"""The ultrasound estimates against point scatterers, whose physics they were not written for."""

from functools import cache

import numpy as np
import pytest
from point_scatterers import Medium, Scanner, echoes, with_gain, with_noise

from pcr_study.qus.calibration import Phantom, calibrate
from pcr_study.qus.maps import parametric_maps
from pcr_study.qus.rf import RF
from pcr_study.qus.spacing import spacing_range
from pcr_study.qus.texture import plane_features

FINE = Scanner()
SLOW = Scanner(sampling_mhz=20, line_spacing_mm=0.3, width_mm=30)
APART = Scanner(line_spacing_mm=0.47, width_mm=38, beam_mm=0.25)  # its lines share no echo
GLASS = Medium(attenuation=0.6, diameter_um=30)
BAND = (3, 8)
scanners = pytest.mark.parametrize("scanner", [FINE, SLOW, APART], ids=["fine", "slow", "apart"])
frame_of = cache(echoes)


def as_rf(frames, scanner):
    return RF(np.array(frames, ndmin=3), scanner.sampling_mhz, scanner.line_spacing_mm)


def sheet_of(glass):
    table = np.arange(1.0, 13)
    return Phantom(glass.attenuation, 1540, table, 10 * glass.backscatter(table), glass.exponent)


@cache
def reference_of(scanner, glass=GLASS, gain=0):
    frames = [with_gain(frame_of(seed, glass, scanner), gain, scanner) for seed in (0, 1, 2)]
    return calibrate(as_rf(frames, scanner), band_mhz=BAND)


def analysed(frame, scanner=FINE, glass=GLASS, gain=0, core=None, **options):
    """The maps, and the features of the core, which by default is the whole frame."""
    core = np.ones(frame.shape, bool) if core is None else core
    rf = as_rf(with_gain(frame, gain, scanner), scanner)
    reference = reference_of(scanner, glass, gain)
    maps = parametric_maps(rf, reference, phantom=sheet_of(glass), core=core, **options)
    return maps, plane_features(maps, core, ~core)


@scanners
@pytest.mark.parametrize("gain", [0, 11])
def test_clean_echoes_pass_and_give_the_truth(scanner, gain):
    maps, found = analysed(frame_of(9, Medium(), scanner), scanner, gain=gain)
    assert maps.usable.all()
    assert found["ACE"] == pytest.approx(1, abs=0.04)
    assert found["ASD_core"] == pytest.approx(110, rel=0.05)
    assert found["AAC_core"] == pytest.approx(0, abs=1)


@scanners
def test_noise_as_strong_as_the_echoes_gives_no_estimate(scanner):
    maps, found = analysed(with_noise(frame_of(9, Medium(), scanner), 0, scanner), scanner)
    assert np.isfinite(maps["ASD"]).mean() < 0.02
    assert np.isnan(list(found.values())).all()


@scanners
def test_only_the_noisy_depths_are_withheld(scanner):
    maps, found = analysed(with_noise(frame_of(9, Medium(), scanner), 20, scanner), scanner)
    assert maps.usable[:, maps.grid.depths_cm < 1].all()
    assert not maps.usable[:, maps.grid.depths_cm > 2].any()
    assert found["ACE"] == pytest.approx(1, abs=0.1)
    assert found["ASD_core"] == pytest.approx(110, rel=0.06)


def test_noise_that_fills_just_the_band_is_found_under_gain():
    noisy = with_noise(frame_of(9, Medium(), FINE), 20, band_mhz=BAND)
    maps, found = analysed(noisy, gain=11)
    assert 0.3 < maps.usable.mean() < 0.6 and found["ACE"] == pytest.approx(1, abs=0.1)
    assert analysed(noisy, gain=11, min_snr_db=0)[1]["ACE"] < 0.8, "which is why it is withheld"


@scanners
def test_a_dark_tumour_is_withheld_only_if_it_is_noisy(scanner):
    frame = echoes(4, Medium(), scanner, tumour=Medium(0.7, 1, 150, -28))
    core = scanner.disc(7.5)
    clean = analysed(frame, scanner, gain=11, core=core)[1]
    assert clean["ASD_core"] == pytest.approx(150, rel=0.08)
    assert np.isnan(analysed(with_noise(frame, 5, scanner), scanner, core=core)[1]["ASD_core"])


def test_a_noisy_phantom_spoils_the_same_depths():
    phantom = as_rf(with_noise(frame_of(0, GLASS, FINE), 15), FINE)
    maps = parametric_maps(as_rf(frame_of(9, Medium(), FINE), FINE), phantom, band_mhz=BAND)
    assert maps.usable[:, 0].all() and not maps.usable[:, -1].any()


def test_zeros_below_the_echoes_do_not_hide_the_noise():
    noisy = with_noise(frame_of(9, Medium(), FINE), 10)
    noisy[:, -300:] = 0
    maps = analysed(noisy)[0]
    assert not maps.usable[:, maps.grid.depths_cm > 1.5].any()


@pytest.mark.parametrize("spacing", [0.3, 0.5, 0.8, 1.1, 1.4, 1.55])
def test_spacing_without_noise_over_the_stated_range(spacing):
    shortest, longest = spacing_range(BAND, 2)
    assert shortest < spacing < longest
    found = analysed(echoes(3, Medium(spacing_mm=spacing)))[1]
    assert found["SAS_core"] == pytest.approx(spacing, rel=0.05)


@pytest.mark.parametrize("medium", [Medium(), Medium(per_mm2=10), Medium(spacing_mm=1.9)])
def test_speckle_and_gaps_beyond_the_window_have_no_spacing(medium):
    assert np.isnan(analysed(frame_of(9, medium, FINE))[0]["SAS"]).all()


def test_the_phantom_against_itself_is_zero():
    phantom = as_rf(frame_of(0, GLASS, FINE), FINE)
    maps = parametric_maps(phantom, phantom)
    assert abs(maps["MBF"].mean()) < 0.05 and abs(maps["SS"].mean()) < 0.02


def test_small_scatterers_keep_their_size():
    results = [analysed(echoes(seed, Medium(diameter_um=40))) for seed in range(5, 9)]
    assert np.mean([found["ASD_core"] for _, found in results]) == pytest.approx(40, abs=5)
    sizes = results[0][0]["ASD"]
    assert sizes[sizes > 0].mean() > 50, "leaving out the windows of rising slope would not"


def test_attenuation_as_a_power_of_frequency():
    glass = Medium(0.25, 1.5, 30)
    frame = echoes(9, Medium(0.6, 1.3))
    found = analysed(frame, glass=glass, tissue_exponent=1.3)[1]
    assert found["ACE"] == pytest.approx(0.6, abs=0.03)
    assert found["ASD_core"] == pytest.approx(110, rel=0.06)
