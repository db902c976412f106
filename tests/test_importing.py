import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import numpy as np
import pandas as pd
import pytest
from dicom_writer import write_series

from pcr_study.cohorts.fetching import fetch_cohort, select_series
from pcr_study.cohorts.importing import import_cohort
from pcr_study.cohorts.series import select_ispy1
from pcr_study.cohorts.workbooks import read_clinical
from pcr_study.data.cohort import read_cohort, read_region, select
from pcr_study.data.geometry import to_array
from pcr_study.errors import InputError
from pcr_study.methods.topotxr.radiomics import read_post_contrast
from pcr_study.pipeline.check import check_cohort

VOLUME = np.random.default_rng(0).integers(50, 99, (16, 8, 8))


@pytest.mark.parametrize("dataset", ["ispy1", "dicom"])
def test_the_real_exam_needs_no_help(data, tmp_path, dataset):
    import_cohort(dataset, [data / "dce/ispy1_1002_tcia_dicom"], tmp_path / "cohort")
    scans = read_cohort(tmp_path / "cohort").scans["ISPY1_1002"]
    image, phase = read_post_contrast(select(scans, "dce"))
    tumour = to_array(read_region(select(scans, "tumour_mask"), image)) > 0
    assert (phase, tumour.sum(), round(to_array(image)[tumour].mean())) == (1, 4350, 147)
    assert check_cohort(tmp_path / "cohort", jobs=1)[0] == []


def test_ispy1_selection_on_the_real_index(data):
    chosen = select_ispy1(pd.read_csv(data / "idc_index/ispy1_series.csv.gz"))
    rows = pd.DataFrame(chosen.rows)
    with_dce, with_mask = (
        set(rows.query("kind == @kind")["patient_id"]) for kind in ("dce", "tumour_mask")
    )
    assert len(with_dce) >= 162 and len(with_mask) >= 128 and with_dce - with_mask
    assert len(with_dce | {who for who, _ in chosen.doubts}) == 222


def test_bmmr2_selection_on_the_real_index(data):
    patients = read_clinical("acrin6698", [data / "clinical/bmmr2_split.csv"]).patients
    series, chosen = select_series(
        "acrin6698", pd.read_csv(data / "idc_index/acrin_6698_series.csv.gz"), patients
    )
    counts = (
        pd.DataFrame(chosen.rows).groupby(["visit", "kind"])["patient_id"].agg(["size", "nunique"])
    )
    assert counts.shape == (12, 2) and (counts == 191).all(axis=None)
    assert patients["split"].value_counts().to_dict() == {"train": 117, "test": 74}
    assert not series["SeriesDescription"].str.contains("TrT1").any()


@pytest.mark.parametrize("gain", [1, 2])
def test_a_flat_folder_of_phases_is_sorted_and_verified(tmp_path, gain):
    for number, name, volume in ((3, "dyn pre", VOLUME), (4, "dyn post", gain * VOLUME + 1)):
        write_series(tmp_path / "export", [volume], SeriesNumber=number, SeriesDescription=name)
    summary = import_cohort("dicom", [tmp_path / "export"], tmp_path / "cohort")
    assert all(path.is_symlink() for path in (tmp_path / "cohort").rglob("*.dcm"))
    if gain == 1:
        assert "does not enhance" in summary and not read_cohort(tmp_path / "cohort").scans
    else:
        assert np.array_equal(
            to_array(read_post_contrast(read_cohort(tmp_path / "cohort").scans["P1"])[0]),
            2 * VOLUME + 1,
        )


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """One made-up ACRIN visit on a loopback S3 server, and an idc-index client that points at it."""
    from idc_index import IDCClient, index

    mask, flags = np.zeros_like(VOLUME), np.full_like(VOLUME, 17)
    mask[5:9, 2:6, 2:6], flags[5:8, 2:6, 2:6] = 1, 0
    contents = {
        "DWI TRACE: from S4: bVals=0,800": (
            [VOLUME, VOLUME // 2],
            [{"DiffusionBValue": b} for b in (0, 800)],
        ),
        "DWI MASK: from S4: Whole Tumor Manual": ([mask], None),
        "VOLSER: uni-lateral cropped: SER": ([VOLUME], [{"RescaleSlope": 0.01}]),
        "VOLSER: uni-lateral cropped: Analysis Mask": ([flags], None),
        "LOCALIZER": ([VOLUME], None),
    }
    client, rows, objects, served, withheld = IDCClient(), [], {}, [], set()
    template = client.index[client.index["collection_id"] == "acrin_6698"].iloc[0].to_dict()
    for number, (name, (volumes, each)) in enumerate(contents.items()):
        tags = {
            "PatientID": "ACRIN-6698-000001",
            "StudyDescription": "MRI_T0",
            "SeriesDescription": name,
            "SeriesNumber": number,
        }
        files = write_series(tmp_path / f"source{number}", volumes, each, **tags)
        objects |= {f"s{number}/{file.name}": file.read_bytes() for file in files}
        place = {
            "SeriesInstanceUID": f"1.{number}",
            "crdc_series_uuid": f"s{number}",
            "series_aws_url": f"s3://idc-open-data/s{number}/*",
        }
        rows.append(
            template
            | tags
            | place
            | {"Modality": "MR", "instanceCount": len(files), "series_size_MB": 0.01}
        )
    client.index = pd.DataFrame(rows)
    # What `fetch_index` would download, in the archive's spelling.
    clinical = {"dicom_patient_id": "ACRIN-6698-000001", "tcia_patient_id": "ACRIN-6698-000001"}
    clinical |= {"bmmr2_train": "0", "bmmr2_test": "1", "pcr": "pCR", "age": "50", "race": "None"}
    clinical |= {"hrher4g": "HR + / HER2 -", "sbrgrade": "III (High)", "mrld": "3.1"}
    pd.DataFrame([clinical]).to_parquet(tmp_path / "acrin_6698_clinical")
    client.clinical_data_dir = str(tmp_path)
    client.clinical_index = pd.DataFrame(
        {"collection_id": ["acrin_6698"], "short_table_name": "acrin_6698_clinical"}
    )
    monkeypatch.setattr(client, "fetch_index", lambda name: None)

    class Bucket(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlparse(self.path)
            key, prefix = (
                url.path.removeprefix("/idc-open-data").strip("/"),
                parse_qs(url.query).get("prefix", [""])[0],
            )
            items = [
                (
                    f"<Contents><Key>{name}</Key><Size>{len(body)}</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                )
                for name, body in objects.items()
                if name.startswith(prefix)
            ]
            body = (
                objects[key]
                if key
                else f"<ListBucketResult>{''.join(items)}</ListBucketResult>".encode()
            )
            if key in withheld:  # an answer that is not S3's own would be retried for a minute
                body = b"<Error><Code>AccessDenied</Code></Error>"
            self.send_response(403 if key in withheld else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                served.append(key)
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(index, "aws_endpoint_url", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        withheld.add(next(key for key in objects if key.startswith("s2")))
        yield client, served, withheld
        server.shutdown()


def test_fetch_counts_resumes_and_imports(tmp_path, archive):
    (client, served, withheld), said, folder = archive, [], tmp_path / "cohort"
    fetch_cohort("acrin6698", folder, dry_run=True, client=client, tell=said.append)
    assert "4 series of 1 patients" in said[0] and not served and not folder.exists()
    with pytest.raises(InputError, match="1 of 4 series did not arrive"):
        fetch_cohort("acrin6698", folder, client=client)
    assert {key[:2] for key in served if key} == {"s0", "s1", "s2", "s3"}
    served.clear(), withheld.clear()
    fetch_cohort("acrin6698", folder, client=client)
    assert {key[:2] for key in served if key} == {"s2"}
    scans = read_cohort(folder).scans["ACRIN-6698-000001"]
    image, _ = read_post_contrast(select(scans, "ser"))
    assert [
        to_array(read_region(select(scans, kind), image)).sum()
        for kind in ("dwi_mask", "tumour_mask")
    ] == [64, 48]
    assert check_cohort(folder, jobs=1)[0] == []
    patient = read_cohort(folder).patients.iloc[0]
    assert patient[["pcr", "hr", "her2", "grade", "split"]].tolist() == [1, 1, 0, 3, "test"]


def test_fetch_goes_on_without_the_archives_tables(tmp_path, archive):
    client, said = archive[0], []
    client.clinical_index = None  # as idc-index leaves it after an HTTP error
    fetch_cohort("acrin6698", tmp_path / "cohort", dry_run=True, client=client, tell=said.append)
    assert "clinical tables could not be used" in said[3] and "by hand" in said[4]
