"""How one CSV file is written."""

import re
import sys
from dataclasses import dataclass

from nvtab.io.formats.text_file import TextFile

UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Dialect:
    """A file's separator, quote and column names. A name of None marks an empty last column."""

    text: TextFile
    separator: str
    quote: str | None
    start: int = 0  # of the first row of data
    names: tuple[str | None, ...] = ()
    is_padded: bool = False  # whether spaces surround the cells
    stop: int = sys.maxsize  # where a footer starts
    escape: str | None = None

    @property
    def keeps_blank_rows(self) -> bool:
        """With one column, a blank line is how a null is written."""
        return len(self.names) == 1

    @property
    def delimiter(self) -> str:
        """The one character that the parser splits at. It stands in for a longer separator."""
        return self.separator if len(self.separator) == 1 else UNIT_SEPARATOR

    @property
    def escaped(self) -> bytes:
        """A pattern for the escape and a character that it takes the meaning from."""
        escape, special = self.escape or "", f"{self.quote or ''}{self.delimiter}\n"
        return f"{re.escape(escape)}[{re.escape(escape + special)}]".encode()
