"""Identifiers that identify nobody."""

import re

_PLACEHOLDER = re.compile(
    r"0*|x+|na|nan|nil|none|null|unk|unknown|unidentified|unspecified|missing|empty|blank"
    r"|anon|anonym|anonymous|anonymi[sz]ed|deidentified|removed|redacted"
    r"|(no|patient)?id|not(available|applicable|known|specified)"
)


def is_placeholder_id(text: str) -> bool:
    """Whether `text` stands in for a missing ID, so that those who share it may be strangers."""
    return _PLACEHOLDER.fullmatch(re.sub(r"[\W_]+", "", text.casefold())) is not None
