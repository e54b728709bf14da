"""How one CSV file is written."""

import sys
from dataclasses import dataclass

from nvtab.io.formats.csv.text_file import TextFile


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

    @property
    def keeps_blank_rows(self) -> bool:
        """With one column, a blank line is how a null is written."""
        return len(self.names) == 1
