"""Parquet's numbers for its pages and encodings, and the table in which kernels list pages."""

import pyarrow.parquet as pq

DATA_PAGE, DICTIONARY_PAGE, SECOND_DATA_PAGE = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, DELTA_BINARY_PACKED, RLE_DICTIONARY = 0, 2, 3, 5, 8

# The cells in a page's row. All but the first are fields of its header, by their Thrift numbers.
START, KIND, SIZE, STORED_SIZE, CHECKSUM, COUNT, ENCODING, LEVEL_ENCODING = range(8)
# The second version of a data page leaves its levels, and perhaps the rest, uncompressed.
SECOND_ENCODING, LEVEL_SIZE, REPEAT_SIZE, IS_COMPRESSED = range(8, 12)
NULLS = REPEAT_SIZE  # once that is known to be zero
CELLS = 12
ABSENT = 1 << 40
PADDING = 24  # bytes after the last page, so that words can be loaded from anywhere within it


def chunk_start(chunk: pq.ColumnChunkMetaData) -> int:
    """Return where a column chunk's first page lies in its file."""
    return chunk.dictionary_page_offset or chunk.data_page_offset
