"""Small DICOM series, written with pydicom alone."""

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    EnhancedMRImageStorage,
    ExplicitVRLittleEndian,
    MRImageStorage,
    SegmentationStorage,
    generate_uid,
)

AXIAL = [1, 0, 0, 0, 1, 0]


def _dataset(pixels, storage, uid, tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SeriesInstanceUID, dataset.Modality = storage, uid, "MR"
    dataset.PatientID, dataset.StudyInstanceUID, dataset.SeriesNumber = "P1", "1.2.3", 1
    dataset.set_pixel_data(np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16)
    dataset.update({key: value for key, value in tags.items() if isinstance(key, str)})
    for tag, typed in tags.items():
        if isinstance(tag, int):
            dataset.add_new(tag, *typed)
    return dataset


def write_series(folder, volumes, each=None, spacing=(2.0, 1.0, 1.0), **shared):
    """One file a slice. `each` has a volume's own tags: keyword to value, or number to (VR, value)."""
    folder.mkdir(parents=True, exist_ok=True)
    uid, files = generate_uid(), []
    for volume, own in zip(volumes, each or [{}] * len(volumes), strict=True):
        for index, picture in enumerate(volume):
            place = {
                "ImagePositionPatient": [0, 0, round(index * spacing[0], 5)],
                "ImageOrientationPatient": AXIAL,
                "PixelSpacing": [round(step, 5) for step in spacing[1:]],
                "InstanceNumber": len(files) + 1,
            }
            files.append(folder / f"{generate_uid()}.dcm")
            _dataset(picture, MRImageStorage, uid, place | shared | own).save_as(
                files[-1], enforce_file_format=True
            )
    return files


def _item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


def write_enhanced_dwi(path, volumes, b_values):
    shared = _item(
        PlaneOrientationSequence=_item(ImageOrientationPatient=AXIAL),
        PixelMeasuresSequence=_item(PixelSpacing=[1, 1]),
    )
    frames = [
        _item(
            PlanePositionSequence=_item(ImagePositionPatient=[0, 0, 2 * index]),
            MRDiffusionSequence=_item(DiffusionBValue=b),
        )[0]
        for b in b_values
        for index in range(len(volumes[0]))
    ]
    tags = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": frames}
    _dataset(np.concatenate(volumes), EnhancedMRImageStorage, generate_uid(), tags).save_as(
        path, enforce_file_format=True
    )


def write_segmentation(path, segments):
    """A FRACTIONAL SEG of named (z, y, x) volumes, with slices 2 mm apart."""
    frames = [
        _item(
            PlanePositionSequence=_item(ImagePositionPatient=[0, 0, 2 * index]),
            SegmentIdentificationSequence=_item(ReferencedSegmentNumber=number),
        )[0]
        for number, volume in enumerate(segments.values(), 1)
        for index in range(len(volume))
    ]
    tags = {
        "SegmentationType": "FRACTIONAL",
        "MaximumFractionalValue": 255,
        "SegmentSequence": [
            _item(SegmentNumber=number, SegmentLabel=name)[0]
            for number, name in enumerate(segments, 1)
        ],
        "SharedFunctionalGroupsSequence": _item(
            PlaneOrientationSequence=_item(ImageOrientationPatient=AXIAL),
            PixelMeasuresSequence=_item(PixelSpacing=[1, 1], SliceThickness=2),
        ),
        "PerFrameFunctionalGroupsSequence": frames,
    }
    pixels = np.concatenate(list(segments.values()))
    _dataset(pixels, SegmentationStorage, generate_uid(), tags).save_as(
        path, enforce_file_format=True
    )
    return path
