"""RF from point scatterers. It shares nothing with the package's simulator or its estimators."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

SOUND = 1.54  # mm/µs


@dataclass(frozen=True)
class Medium:
    attenuation: float = 1.0  # dB/cm at 1 MHz
    exponent: float = 1.0
    diameter_um: float = 110
    concentration_db: float = 0
    per_mm2: float = 40  # about 10 in a resolution cell: developed speckle
    spacing_mm: float | None = None  # of sheets whose echo is 6 dB above the speckle

    def backscatter(self, mhz):
        """In 1/(mm·sr), for a Gaussian correlation function with the volume of the sphere."""
        k = 2 * np.pi * mhz / SOUND
        volume = np.pi / 6 * (self.diameter_um / 1000) ** 3
        width_squared = volume ** (2 / 3) / (2 * np.pi)
        strength = 10 ** (self.concentration_db / 10)
        return strength * (k**2 * volume / (4 * np.pi)) ** 2 * np.exp(-2 * k**2 * width_squared)


@dataclass(frozen=True)
class Scanner:
    sampling_mhz: float = 40
    line_spacing_mm: float = 0.118
    width_mm: float = 20
    depth_mm: float = 30
    beam_mm: float = 0.6  # full width at half maximum, at the focus

    @property
    def across_mm(self):
        return np.arange(round(self.width_mm / self.line_spacing_mm)) * self.line_spacing_mm

    @property
    def down_mm(self):
        step = SOUND / (2 * self.sampling_mhz)
        return np.arange(round(self.depth_mm / step)) * step

    def disc(self, radius_mm):
        """The (lines, samples) mask of a disc in the middle of the frame."""
        across = self.across_mm[:, None] - self.width_mm / 2
        return np.hypot(across, self.down_mm - self.depth_mm / 2) < radius_mm


def _points(rng, medium, scanner):
    """Places across and down, and amplitudes, with a mean power of 1 in each mm²."""
    width = scanner.width_mm + 2
    count = round(medium.per_mm2 * width * scanner.depth_mm)
    across = rng.uniform(-1, width - 1, count)
    down = rng.uniform(0, scanner.depth_mm, count)
    amplitudes = rng.normal(0, medium.per_mm2**-0.5, count)
    if not medium.spacing_mm:
        return across, down, amplitudes
    gaps = rng.normal(1, 0.03, int(scanner.depth_mm / medium.spacing_mm) - 1)
    along = np.arange(-1, width - 1, 0.1)
    sheets = np.meshgrid(along, medium.spacing_mm * np.cumsum(gaps))
    # A sheet's points add in phase under the beam, and speckle's add in power.
    coherence = 2 * np.sqrt(np.pi) * scanner.beam_mm / 2.355
    strength = 0.1 * np.sqrt(4 * medium.spacing_mm / coherence)
    return (
        np.append(across, sheets[0]),
        np.append(down, sheets[1]),
        np.append(amplitudes, np.full(sheets[0].size, strength)) / np.sqrt(5),
    )


def _beam(across, down, scanner):
    """Each point's weight in each line. The beam widens away from the focus."""
    widening = np.sqrt(1 + ((down - scanner.depth_mm / 2) / 25) ** 2)
    distance = (scanner.across_mm[:, None] - across) / (scanner.beam_mm / 2.355 * widening)
    lines, points = np.nonzero(abs(distance) < 4)
    weights = np.exp(-(distance[lines, points] ** 2) / 2) / widening[points]
    return sparse.csr_array((weights.astype(np.float32), (lines, points)), distance.shape)


def echoes(seed, medium, scanner=None, tumour=None, radius_mm=8):
    """One (lines, samples) frame without noise. `tumour` fills the scanner's `disc`."""
    rng = np.random.default_rng(seed)
    scanner = scanner or Scanner()
    length = len(scanner.down_mm) + 128
    all_mhz = np.fft.rfftfreq(length, 1 / scanner.sampling_mhz)
    live = (all_mhz > 0.5) & (all_mhz < 12)
    mhz = all_mhz[live].astype(np.float32)
    spectra = np.zeros((len(scanner.across_mm), len(all_mhz)), complex)
    radius_mm = radius_mm if tumour else 0
    for is_tumour, own in enumerate([medium, tumour] if tumour else [medium]):
        across, down, amplitudes = _points(rng, own, scanner)
        half_chord = np.sqrt(np.maximum(radius_mm**2 - (across - scanner.width_mm / 2) ** 2, 0))
        below_centre = down - scanner.depth_mm / 2
        amplitudes = amplitudes * ((abs(below_centre) < half_chord) == is_tumour)
        in_tumour = np.clip(below_centre + half_chord, 0, 2 * half_chord)
        paths_cm = np.column_stack([down - in_tumour, in_tumour]).astype(np.float32) / 10
        losses = [each.attenuation * mhz**each.exponent for each in (medium, tumour or medium)]
        fading = np.exp(paths_cm @ (np.array(losses) * np.float32(-2 / 8.686)))
        phases = np.outer(down.astype(np.float32), np.float32(4 * np.pi / SOUND) * mhz)
        weights = _beam(across, down, scanner) * amplitudes.astype(np.float32)
        summed = weights @ (fading * np.cos(phases)) - 1j * (weights @ (fading * np.sin(phases)))
        spectra[:, live] += summed * np.sqrt(own.backscatter(all_mhz[live]))
    pulse = np.exp(-(((all_mhz - 4.5) / 2.2) ** 2) / 2) / np.maximum(all_mhz, 1)
    return np.fft.irfft(spectra * pulse, length)[:, :-128] * scanner.sampling_mhz


def with_noise(frame, snr_db, scanner=None, band_mhz=(0, 10), seed=0):
    """Add noise within a band, this far below the echoes at half the depth."""
    scanner = scanner or Scanner()
    spectra = np.fft.rfft(np.random.default_rng(seed).normal(size=frame.shape))
    mhz = np.fft.rfftfreq(frame.shape[1], 1 / scanner.sampling_mhz)
    noise = np.fft.irfft(spectra * ((mhz >= band_mhz[0]) & (mhz <= band_mhz[1])), frame.shape[1])
    middle = abs(scanner.down_mm - scanner.depth_mm / 2) < 1
    return frame + noise * frame[:, middle].std() / noise.std() * 10 ** (-snr_db / 20)


def with_gain(frame, db_per_cm, scanner=None):
    """Apply time-gain compensation."""
    return frame * 10 ** (db_per_cm * (scanner or Scanner()).down_mm / 200)
