"""Find every series of some modalities, on a server that may cut its replies short in silence.

A reply is whole if the server has given a longer one. Any other is split until its parts are.
Series are searched, and not studies, so that results added to a study change nothing here.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from covidscreen.errors import StorageError
from covidscreen.pacs.client import Client, Json
from covidscreen.pacs.metadata import text
from covidscreen.pacs.splits import CHARACTERS, Pattern, Range, characters_at

_PAGE = 1000
# Replies with fewer studies are taken as whole if nothing speaks against it.
_LOWEST_LIKELY_LIMIT = 10
_MOST_DELETED_MEANWHILE = 20
_IDENTIFIERS = ("PatientID", "AccessionNumber")
_KEYS = ("StudyDate", "StudyTime", *_IDENTIFIERS)

Uids = tuple[str, str]


class Series(NamedTuple):
    """A row of a search. `instances` is None where the server does not count them.

    `counted` is when the row arrived, by `time.monotonic`.
    """

    study: str
    uid: str
    modality: str
    instances: int | None
    keys: tuple[str, ...]
    counted: float

    @classmethod
    def of(cls, row: Json) -> Self:
        """The series that a row of DICOM JSON describes."""
        count = text(row, "NumberOfSeriesRelatedInstances")
        study, uid = text(row, "StudyInstanceUID"), text(row, "SeriesInstanceUID")
        if not (study and uid):
            raise StorageError("The PACS lists series without their study and series UIDs.")
        keys = tuple(text(row, key) for key in _KEYS)
        instances = int(count) if count.isdecimal() else None
        return cls(study, uid, text(row, "Modality"), instances, keys, time.monotonic())

    @property
    def uids(self) -> Uids:
        """Its study's UID, and its own."""
        return self.study, self.uid

    def value(self, key: str) -> str:
        """Its study's date, time, patient ID or accession number."""
        return self.keys[_KEYS.index(key)]


@dataclass(frozen=True)
class _Query:
    """`keys` are in the order in which it is split."""

    modality: str
    keys: tuple[Pattern | Range, ...]

    def parameters(self) -> dict[str, str]:
        return {"Modality": self.modality} | {one.key: str(one) for one in self.keys if str(one)}

    def narrowed(self, part: Pattern | Range) -> "_Query":
        return _Query(self.modality, tuple(part if k.key == part.key else k for k in self.keys))


class _Reply(NamedTuple):
    series: list[Series]
    repeats: bool  # A later page repeated an earlier one, so paging may have skipped rows too.


def find_series(client: Client, modalities: Sequence[str], dates: Range) -> list[Series]:
    """Every series of these modalities and dates. With open dates, undated ones too.

    Raises:
        StorageError: The replies are limited, and no split can show that nothing is missing.
    """
    return _Search(client, dates).run(modalities)


class _Search:
    def __init__(self, client: Client, dates: Range) -> None:
        self.client, self.dates = client, dates
        self.found: dict[Uids, Series] = {}
        self.in_whole_reply: set[Uids] = set()
        self.longest_page = self.longest_reply = 0
        self.is_limited = False
        self.matches: dict[_Query, bool] = {}

    def run(self, modalities: Sequence[str]) -> list[Series]:
        queries = [_Query(code, (self.dates, Range("StudyTime"))) for code in modalities]
        for query, reply in zip(queries, self._ask(queries), strict=True):
            if not (self._is_whole(reply) or self._gives_more_than(reply)):
                self._complete(query, reply)
        return sorted(self.found.values(), key=lambda series: series.uids)

    def _is_whole(self, reply: _Reply) -> bool:
        return not reply.series or (len(reply.series) < self.longest_reply and not reply.repeats)

    def _gives_more_than(self, reply: _Reply) -> bool:
        """Whether a search of all modalities reaches past the reply's length."""
        past = {"offset": len(reply.series), "limit": 1}
        return not reply.repeats and bool(self.client.search("series", past))

    def _complete(self, query: _Query, reply: _Reply) -> None:
        if not self.is_limited:
            known = len(self.found)
            self._split_every_way(query, reply)
            self.is_limited = len(self.found) > known
        if self.is_limited:
            self._split_every_way(query, reply)
        own = (one for one in self.found.values() if one.modality == query.modality)
        unproven = [one for one in own if one.uids not in self.in_whole_reply]
        if self.is_limited:
            is_shown = len(unproven) <= _MOST_DELETED_MEANWHILE and self._are_gone(unproven)
        else:
            is_few = len({one.study for one in unproven}) < _LOWEST_LIKELY_LIMIT
            is_shown = is_few or 2 * len(unproven) < len(reply.series)
        if not is_shown:
            raise StorageError(
                f"{self.client.url} may be holding back studies. Its searches give at most "
                f"{self.longest_reply:,} series, and {len(unproven):,} or more cannot be told "
                "from the rest by date, time, patient ID or accession number. Raise its limit on "
                "search results, or narrow the scan with --since and --undated skip."
            )

    def _split_every_way(self, query: _Query, reply: _Reply) -> None:
        """A split by one key never finds a study that lacks it, so each key leads once."""
        by_identifier = [_Query(query.modality, (Pattern(k), *query.keys)) for k in _IDENTIFIERS]
        unsure = [(each, reply) for each in (query, *by_identifier)]
        while unsure:
            parts = [part for each in unsure for part in self._parts(*each)]
            replies = zip(parts, self._ask(parts), strict=True)
            unsure = [(part, own) for part, own in replies if not self._is_whole(own)]

    def _parts(self, query: _Query, reply: _Reply) -> list[_Query]:
        for key in query.keys:
            values = [series.value(key.key) for series in reply.series]
            parts = key.parts(values) if isinstance(key, Range) else self._narrower(query, values)
            if parts or key == Pattern(key.key):
                return [query.narrowed(part) for part in parts]
        return []

    def _narrower(self, query: _Query, values: list[str]) -> list[Pattern]:
        """Until a limit is seen, only characters in the reply are tried, which costs little."""
        pattern = query.keys[0]
        assert isinstance(pattern, Pattern)
        if (place := pattern.place_to_split(values)) is None:
            return []
        characters, lengths = characters_at(values, place), set(map(len, values))
        if self.is_limited:
            anything = Pattern(pattern.key)
            trials = anything.parts(place, CHARACTERS - characters)
            trials += anything.shorter(place, lambda length: length not in lengths)
            for trial in self._matching(query.modality, trials):
                if trial.ends:
                    lengths.add(len(trial.mask))
                else:
                    characters |= {trial.mask[place]}
        return pattern.parts(place, characters) + pattern.shorter(place, lengths.__contains__)

    def _matching(self, modality: str, patterns: list[Pattern]) -> list[Pattern]:
        """The patterns that any series matches. Each is asked for once, and not in every part."""
        queries = {one: _Query(modality, (one, self.dates)) for one in patterns}
        new = [query for query in queries.values() if query not in self.matches]
        self.matches |= {q: bool(own.series) for q, own in zip(new, self._ask(new), strict=True)}
        return [pattern for pattern, query in queries.items() if self.matches[query]]

    def _are_gone(self, series: Iterable[Series]) -> bool:
        """Whether these were deleted during the search, which is why no part gave them."""
        for one in series:
            uids = {"StudyInstanceUID": one.study, "SeriesInstanceUID": one.uid}
            if self.client.search("series", uids):
                return False
            del self.found[one.uids]
        return True

    def _ask(self, queries: Sequence[_Query]) -> list[_Reply]:
        replies = self.client.map(self._pages, queries)
        self.longest_reply = max([self.longest_reply, *(len(one.series) for one in replies)])
        for reply in replies:
            for series in reply.series:
                self.found.setdefault(series.uids, series)
            if self._is_whole(reply):
                self.in_whole_reply.update(series.uids for series in reply.series)
        return replies

    def _pages(self, query: _Query) -> _Reply:
        found: dict[Uids, Series] = {}
        while True:
            paging = {"limit": _PAGE} | ({"offset": len(found)} if found else {})
            rows, known = self.client.search("series", {**query.parameters(), **paging}), len(found)
            found.update((series.uids, series) for series in map(Series.of, rows))
            self.longest_page = max(self.longest_page, len(rows))
            repeats = len(found) < known + len(rows)
            if repeats or not rows or len(rows) < self.longest_page:
                return _Reply(list(found.values()), repeats)
