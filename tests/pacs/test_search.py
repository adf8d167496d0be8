"""Searches of a simulated server, whatever its limit and its way of paging."""

import datetime
import random
import re
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.datadict import keyword_dict

from covidscreen.errors import StorageError
from covidscreen.pacs import multipart
from covidscreen.pacs.search import find_series
from covidscreen.pacs.splits import Range


@dataclass
class Server:
    """`paging` works, is `capped` with the search, is `ignored`, or has a `shuffled` order."""

    rows: list
    most: int
    paging: str
    url = "the PACS"

    def map(self, request, items):
        return list(map(request, items))

    def search(self, level, query):
        keys = {key: value for key, value in query.items() if key not in ("limit", "offset")}
        rows = [row for row in self.rows if all(matches(row, *pair) for pair in keys.items())]
        if self.paging == "shuffled":
            random.Random(str(query)).shuffle(rows)
        rows = rows[: self.most] if self.paging == "capped" else rows
        rows = rows[0 if self.paging == "ignored" else query.get("offset", 0) :]
        return [
            {f"{keyword_dict[key]:08X}": {"Value": [value]} for key, value in row.items()}
            for row in rows[: min(self.most, query.get("limit", self.most))]
        ]


def matches(row, key, asked):
    if not (value := row.get(key)):
        return False
    if key in ("StudyDate", "StudyTime"):
        first, last = asked.split("-")
        return first <= value <= (last or "99999999")
    return re.fullmatch(re.escape(asked).replace(r"\?", ".").replace(r"\*", ".*"), value)


def study(number, draw, days, style):
    day = datetime.date(2021, 1, 1) + datetime.timedelta(draw.randrange(days))
    own = {
        "counted": f"H 21/{number:05}",
        "short": str(number),
        "random": f"{draw.getrandbits(40):x}",
    }
    row = {
        "StudyInstanceUID": f"1.{number}",
        "SeriesInstanceUID": f"2.{number}",
        "StudyDate": f"{day:%Y%m%d}",
        "StudyTime": draw.choice(["120000", "235959.5"]),
        "PatientID": own[style],
        "AccessionNumber": f"A{number * 7}",
        "Modality": draw.choice(["DX", "DX", "DX", "CR", "MR"]),
    }
    for key in ("StudyDate", "StudyTime", draw.choice(["PatientID", "AccessionNumber"])):
        if draw.random() < 0.1:
            del row[key]
    return row


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(0, 120),
    most=st.integers(10, 60),
    days=st.sampled_from([1, 3, 400]),
    style=st.sampled_from(["counted", "short", "random"]),
    paging=st.sampled_from(["works", "capped", "ignored", "shuffled"]),
)
def test_every_series_is_found(seed, count, most, days, style, paging):
    draw = random.Random(seed)
    rows = [study(number, draw, days, style) for number in range(count)]
    found = find_series(Server(rows, most, paging), ["CR", "DX"], Range.of_dates())
    wanted = {row["SeriesInstanceUID"] for row in rows if row["Modality"] != "MR"}
    assert {series.uid for series in found} == wanted


def test_studies_that_nothing_tells_apart_fail_the_search():
    same = {"Modality": "DX", "StudyDate": "20210101"}
    rows = [{"StudyInstanceUID": f"1.{n}", "SeriesInstanceUID": f"2.{n}"} | same for n in range(30)]
    with pytest.raises(StorageError, match="may be holding back"):
        find_series(Server(rows, 20, "capped"), ["DX"], Range.of_dates())


@given(
    st.binary(max_size=40),
    st.sampled_from([1, 1700, 9000]),
    st.integers(7, 200),
    st.integers(10, 70_000),
)
def test_a_file_survives_its_wrapping_and_a_cut_one_is_refused(part, repeats, cut, chunk):
    def unwrapped(body):
        chunks = (body[at : at + chunk] for at in range(0, len(body), chunk))
        return multipart.unwrap(content_type, chunks)

    content_type, body = multipart.wrap(file := part * repeats)
    assert unwrapped(body) == file
    assert unwrapped(body[:-cut]) is None
    with_a_second_part = body.removesuffix(b"--\r\n") + b"\r\n\r\n" + body[body.index(b"\r") :]
    assert unwrapped(b"a preamble\r\n" + with_a_second_part) == file
