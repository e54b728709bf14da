"""Bad bytes give an error that names the file. If they end the process, so does the test run."""

import base64
import contextlib
import datetime as dt
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

import nvtab as nvt
from nvtab.backend.cpu.parquet import thrift
from nvtab.errors import DataError, NvtabError
from tests.helpers import table
from tests.io.files import put

ROWS = table(
    id=range(40),
    word=[f"w{n % 7}" if n % 5 else None for n in range(40)],
    tags=[[n, n] for n in range(40)],
    at=pa.array(range(40), pa.timestamp("ms", "UTC")),
)
FILTERS = [
    ("id", ">", 3),
    ("word", "==", "w1"),
    ("at", "<", dt.datetime(2024, 1, 1, tzinfo=dt.UTC)),
]


def footer_start(data):
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


@pytest.mark.parametrize(
    "fields",
    [
        {1: thrift.int32(0)},
        {3: thrift.list_of(thrift.BINARY, [b"at"])},
        {12: thrift.struct({5: thrift.binary(b"a"), 6: thrift.binary(b"")})},
        {16: thrift.struct({3: thrift.list_of(thrift.INT64, [1, 2, 3, 4])})},
    ],
    ids=["type", "name", "bounds", "histogram"],
)
def test_a_damaged_column_chunk_is_an_error(fields, tmp_path):
    data = (path := put(tmp_path / "x.parquet", ROWS, row_group_size=20)).read_bytes()
    footer = thrift.decode(io.BytesIO(data[footer_start(data) :]))
    thrift.items_of(thrift.items_of(footer[4])[1][1])[0][3][1].update(fields)
    changed = thrift.encode(footer)
    ending = len(changed).to_bytes(4, "little") + b"PAR1"
    path.write_bytes(data[: footer_start(data)] + changed + ending)
    with pytest.raises(DataError, match=r"x\.parquet is cut short, corrupt"):
        nvt.Dataset(path, filters=FILTERS).compute()
    assert not nvt.Dataset(tmp_path).validate_dataset(add_metadata=True)


@pytest.mark.filterwarnings("ignore::nvtab.errors.NvtabWarning")
@pytest.mark.parametrize("name", ["part_00000.parquet", "_metadata"])
def test_any_byte_of_a_footer_may_change(name, tmp_path):
    nvt.Dataset(ROWS).to_parquet(tmp_path, output_files=2, row_group_size=10)
    if name != "_metadata":
        (tmp_path / "_metadata").unlink()
        pq.write_table(ROWS, tmp_path / name, row_group_size=20)
    good, draws, read = (tmp_path / name).read_bytes(), random.Random(0), 0
    for _ in range(300):
        data = bytearray(good)
        data[draws.randrange(footer_start(good), len(good) - 8)] ^= 1 << draws.randrange(8)
        (tmp_path / name).write_bytes(data)
        with contextlib.suppress(NvtabError):
            read += len(nvt.Dataset(tmp_path, filters=FILTERS).compute()) > 0
    assert read > 30


class Keys(encryption.KmsClient):
    def __init__(self, connection):
        super().__init__()

    def wrap_key(self, key, master):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [True, False])
@pytest.mark.parametrize("name", ["x.parquet", "x"])
def test_an_encrypted_file_is_called_so(plaintext_footer, name, tmp_path):
    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["word"]}, plaintext_footer=plaintext_footer
    )
    properties = encryption.CryptoFactory(Keys).file_encryption_properties(
        encryption.KmsConnectionConfig(), settings
    )
    put(tmp_path / name, ROWS, encryption_properties=properties)
    with pytest.raises(DataError, match=f"{name} is encrypted"):
        nvt.Dataset(tmp_path / name).compute()
