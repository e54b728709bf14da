"""Which of the documented encodings a file is in, if the user has not said."""

import math
import re

WINDOWS = "cp1252"
_NARROW = ["utf_8", WINDOWS]
_MARKED = ["utf_16", "utf_32"]  # by a byte order mark
_WIDE = [*_MARKED, "utf_16_le", "utf_16_be"]


def wide_encoding(head: bytes) -> str | None:
    """Return the encoding of a file that starts so, if that is UTF-16 or UTF-32."""
    if b"\0" not in head:  # in those, every separator and line end has a zero byte
        return None
    whole = re.sub(rb"(?s)([\xd8-\xdb].|.[\xd8-\xdb])\Z", b"", head)  # less half a surrogate pair
    for name, text in _readings(whole, _WIDE).items():
        # Other text with a stray zero byte can be read so too, but then as one line of nonsense.
        if name in _MARKED or "\n" in text or "\r" in text or text.isascii():
            return name
    return None


def narrow_encoding(rows: bytes) -> str | None:
    """Return the encoding of whole rows: UTF-8 if they are valid in it, else Windows-1252."""
    readings = _readings(rows, _NARROW)
    return "utf-8" if "utf_8" in readings else next(iter(readings), None)


def _readings(data: bytes, encodings: list[str]) -> dict[str, str]:
    """Return the text in each of the encodings that can hold these bytes, the likeliest first."""
    from charset_normalizer import from_bytes

    # Tables are no prose, so no reading is ruled out for being full of symbols.
    found = from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    return {name: str(match) for match in found for name in match.could_be_from_charset}
