"""CSV, TSV, Excel and Parquet, each read as rows of text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from covidscreen.errors import LabelError
from covidscreen.labels.columns import Headings
from covidscreen.labels.text import listing
from covidscreen.options.labels import LabelRules

MAX_BYTES = 256 * 2**20
HEADING_ROWS = 50
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = ",;\t|"

Row = Sequence[object]


def read_rows(data: bytes, name: str, rules: LabelRules) -> Iterator[Row]:
    """Every row, the blank ones too. The format is known by content, whatever the name."""
    if len(data) > MAX_BYTES:
        raise LabelError(f"{name} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        if data.startswith(_WORKBOOK_SIGNATURES):
            yield from _workbook_rows(data, name, rules)
        elif data.startswith(b"PAR1"):
            frame = pl.read_parquet(data)
            yield frame.columns
            yield from frame.iter_rows()
        else:
            yield from _text_rows(data, name, rules)
    except (CalamineError, pl.exceptions.PolarsError) as error:
        raise LabelError(f"{name} is damaged, encrypted or not a table.", str(error)) from error


def cell_text(cell: object) -> str:
    if isinstance(cell, float):
        # Workbooks hold every number as a float, which keeps 15 digits and no more.
        return "" if cell != cell else f"{cell:.15g}"
    return "" if cell is None else str(cell).replace("\0", "").strip()


def find_headings(rows: Iterable[Row], name: str, rules: LabelRules) -> tuple[int, Headings]:
    """The index of the row, near the top, that is most like headings."""
    top = [Headings(list(map(cell_text, row)), name, rules) for row in islice(rows, HEADING_ROWS)]
    return max(enumerate(top or [Headings([], name, rules)]), key=lambda one: one[1].likelihood())


def _workbook_rows(data: bytes, name: str, rules: LabelRules) -> Sequence[Row]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))

    def has_labels(sheet: str) -> bool:
        _, headings = find_headings(_sheet_rows(book, sheet), name, rules)
        return headings.likelihood()[0]

    sheets = book.sheet_names
    if rules.sheet is not None:
        chosen = [sheet for sheet in sheets if sheet.casefold() == rules.sheet.casefold()]
        problem = f"has no sheet called {rules.sheet!r}."
    else:
        chosen = sheets if len(sheets) == 1 else list(filter(has_labels, sheets))
        problem = f"has {len(chosen)} sheets with a label column. Choose one with --sheet."
    if len(chosen) != 1:
        raise LabelError(f"{name} {problem}", f"Its sheets are:\n{listing(sheets)}")
    return _sheet_rows(book, chosen[0])


def _sheet_rows(book: CalamineWorkbook, name: str) -> Sequence[Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    # A patient's ID, merged down beside their images, is stored in the top cell alone.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _text_rows(data: bytes, name: str, rules: LabelRules) -> Iterator[Row]:
    # Excel hides a leading "sep=;" line, so it is not a row.
    text = re.sub(r"\A\ufeff?(sep=.\r?\n)?", "", _decode(data, name, rules.encoding))
    sample = text[: csv.field_size_limit()]

    def likelihood(separator: str) -> tuple[bool, int, int]:
        rows = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
        return find_headings(rows, name, rules)[1].likelihood()

    separator = max(_SEPARATORS, key=likelihood)
    lines = io.StringIO(text, newline="")
    count = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            count += 1
            yield row
    except csv.Error as error:
        raise LabelError(f"{name} has a stray quotation mark in row {count + 1}.") from error


def _decode(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError as error:
        raise LabelError(f"--encoding {encoding!r} is not a known text encoding.") from error
    except UnicodeError as error:
        raise LabelError(
            f"{name} is not {encoding} text. Save it as CSV UTF-8, or give its --encoding: "
            "from Excel, usually cp1252 for CSV and utf-16 for Unicode Text."
        ) from error
