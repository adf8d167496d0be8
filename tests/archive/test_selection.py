from datetime import date

import polars as pl
import pytest

from covidscreen.archive.catalogue import HEADERS
from covidscreen.archive.listing import clean_prefixes
from covidscreen.archive.selection import modality_of, select, within_dates
from covidscreen.archive.status import STATUS
from covidscreen.errors import InputError


def files(*headers):
    rows = [{"study_key": 1, "series_key": 1, "frames": 1} | header for header in headers]
    schema = {**HEADERS, "status": STATUS, "reason": pl.Categorical()}
    return pl.DataFrame(rows, pl.Schema(schema))


@pytest.mark.parametrize(
    ("header", "modality", "reason"),
    [
        ({}, "xray", None),
        ({"modality": "MR"}, None, None),
        ({"modality": "MR"}, "xray", "modality MR"),
        ({"modality": "DX"}, "ct", "modality DX"),
        ({"body_part": "HAND"}, None, "body part HAND"),
        ({"body_part": "THORACIC SPINE"}, None, "body part"),
        *(({"body_part": p}, None, None) for p in ("CHEST", "TÓRAX", "CHESTABDPELVIS", "UNKNOWN")),
        *(({"view": view}, None, "not frontal") for view in ("LL", "L", "LATERAL", "RAO")),
        *(({"view": view}, None, None) for view in ("PA", "AP SUPINE")),
        ({"series_description": "Chest_Lat"}, None, "lateral"),
        ({"series_description": "Chest PA and lateral"}, None, None),
        ({"series_description": "Chest lateral", "view": "PA"}, None, None),
        ({"modality": "CT"}, "ct", None),
        ({"modality": "CT", "image_type": "ORIGINAL\\PRIMARY\\LOCALIZER"}, "ct", "scout"),
        ({"modality": "CT", "plane": "coronal"}, "ct", "coronal"),
        ({"modality": "CT", "sop_class": "1.2.840.10008.5.1.4.1.1.7"}, "ct", "dose report"),
        ({"modality": "CT", "series_description": "Lung MIP"}, "ct", "projection"),
        ({"modality": "CT", "series_description": "Low dose chest"}, "ct", None),
    ],
)
def test_headers_exclude_with_a_reason(header, modality, reason):
    found = select(files(header), modality)["reason"][0]
    assert found is None if reason is None else reason in found


def series(key, count, *, one_level=False, **header):
    return [
        {"modality": "CT", "series_key": key, "position": 0 if one_level else n} | header
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("wanted", "other"),
    [
        (series(1, 20), series(2, 40, one_level=True)),
        (series(1, 20, series_description="Thorax"), series(2, 40, series_description="Abdomen")),
        (series(1, 20, image_type="ORIGINAL"), series(2, 40, image_type="DERIVED")),
        (series(1, 20, kernel="B70f"), series(2, 40, kernel="B30f")),
        (series(1, 40), series(2, 20)),
    ],
)
def test_one_ct_series_is_chosen(wanted, other):
    chosen = select(files(*other, *wanted), "ct").filter(pl.col("status").is_null())
    assert chosen["series_key"].to_list() == [1] * len(wanted)


def test_modality_comes_from_the_headers_unless_they_disagree():
    assert modality_of(files({}, {"modality": "CR"}, {"modality": "MR"})) == "xray"
    assert modality_of(files({})) is None
    with pytest.raises(InputError, match="--modality"):
        modality_of(files({"modality": "CR"}, {"modality": "CT"}))


def test_dates_select_whole_studies_and_include_both_ends():
    days = {1: [1, 2], 2: [2, None], 3: [3], 4: [4], 5: [None]}
    archive = files(
        *({"study_key": k, "study_date": d and date(2021, 1, d)} for k in days for d in days[k])
    )
    for undated, keys in ((True, [2, 2, 3, 5]), (False, [2, 2, 3])):
        inside = within_dates(archive, date(2021, 1, 2), date(2021, 1, 3), undated=undated)
        assert inside["study_key"].to_list() == keys


def test_prefixes_never_list_a_file_twice():
    assert clean_prefixes(["a/b/", "./a", "ab", "c\\d"]) == ["a", "ab", "c/d"]
    assert clean_prefixes(["a", "/"]) == [""]
    with pytest.raises(InputError):
        clean_prefixes(["../other"])
