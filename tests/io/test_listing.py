import bz2
import gzip
import lzma
import os
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import nvtab as nvt
from nvtab.errors import ArgumentError, DataError, NvtabWarning, PathNotFoundError
from tests.io.files import ids, put


def test_paths_sort_naturally_however_they_are_given(tmp_path):
    paths = [put(tmp_path / f"day_{day}.parquet", {"id": [day]}) for day in (10, 2, 1)]
    for source in (tmp_path, f"{tmp_path}/", f"{tmp_path}/day_*", paths, set(map(str, paths))):
        assert ids(source) == [1, 2, 10]


def test_side_files_are_passed_over_but_parquet_of_any_name_is_read(tmp_path):
    for number, name in enumerate(["a.parquet", "b.parquet.gzip", "c000000_0"]):
        put(tmp_path / name, {"id": [number]})
    put(tmp_path / "_temporary/x.parquet", {"id": [9]})
    for name in ("_SUCCESS", ".a.parquet.crc", "README.md", "a.parquet.md5", "schema.pbtxt"):
        (tmp_path / name).write_text("not data")
    (tmp_path / ".#lock").symlink_to("gone")
    assert ids(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(("ending", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_part_is_read_beside_named_csv(ending, codec, tmp_path):
    (tmp_path / "part-0000.csv").write_text("id\n0\n")
    (tmp_path / f"part-0001.{ending}").write_bytes(codec.compress(b"id\n1\n"))
    assert ids(tmp_path) == [0, 1]


def test_zip_beside_named_csv_is_left_out_with_a_warning(tmp_path):
    (tmp_path / "train.csv").write_text("id\n0\n")
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.write(tmp_path / "train.csv", "train.csv")
    with pytest.warns(NvtabWarning, match=r"download\.zip is left out"):
        assert ids(tmp_path) == [0]


@pytest.mark.parametrize("option", ["sep", "delimiter"])
def test_a_separator_says_that_a_file_is_csv(option, tmp_path):
    (tmp_path / "u.data").write_text("id|x\n1|2\n")
    assert ids(tmp_path / "u.data", **{option: "|"}) == [1]


def test_linked_folders_are_read_once_each(tmp_path):
    put(tmp_path / "train/a.parquet", {"id": [1]})
    put(tmp_path / "train2/b.parquet", {"id": [2]})
    (tmp_path / "train2/a").symlink_to(tmp_path / "train")
    (tmp_path / "train/back").symlink_to(tmp_path / "train2")
    (tmp_path / "train/up").symlink_to(tmp_path)
    assert ids(tmp_path / "train2") == [1, 2]


def test_broken_link_to_data_is_named(tmp_path):
    put(tmp_path / "a.parquet", {"id": [1]})
    (tmp_path / "b.parquet").symlink_to("gone")
    with pytest.raises(PathNotFoundError, match="b.parquet"):
        nvt.Dataset(tmp_path)


def test_folder_that_cannot_be_listed_is_an_error_not_lost_rows(tmp_path, monkeypatch):
    put(tmp_path / "day=1/a.parquet", {"id": [1]})
    put(tmp_path / "day=2/a.parquet", {"id": [2]})

    def denying(real):  # modes do not stop root, who may be running the tests
        def listing(path="."):
            if str(path).endswith("day=2"):
                raise PermissionError(13, "Permission denied", path)
            return real(path)

        return listing

    with monkeypatch.context() as patch:
        for name in ("listdir", "scandir"):
            patch.setattr(os, name, denying(getattr(os, name)))
        with pytest.raises(PermissionError, match="day=2"):
            nvt.Dataset(tmp_path)


@pytest.mark.parametrize("name", ["missing", "*.parquet", ""])
@pytest.mark.parametrize("readme", [False, True])
def test_path_without_data_is_named(name, readme, tmp_path):
    if readme:
        (tmp_path / "README.md").write_text("soon")
    with pytest.raises(PathNotFoundError, match=tmp_path.name):
        nvt.Dataset(tmp_path / name)


def test_mixed_formats_need_an_engine(tmp_path):
    put(tmp_path / "a.parquet", {"id": [1]})
    (tmp_path / "b.csv").write_text("id\n2\n")
    with pytest.raises(DataError, match="engine="):
        nvt.Dataset(tmp_path)
    assert ids(tmp_path, engine="parquet") == [1]


@pytest.mark.parametrize("source", [None, 3, {"id": [1]}, [3], "", "nosuch://x"])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(ArgumentError):
        nvt.Dataset(source)


@pytest.mark.parametrize(
    "pattern",
    ["*/*.parquet", "**/*.parquet", "[ab]/?.parquet", "*/x/*", "**/x/*", "a/**", "*/*/1*"],
)
def test_glob_matches_what_the_shell_does_once_each(pattern, tmp_path):
    paths = ["a/0.parquet", "a/x/1.parquet", "b/2.parquet", "b/x/3.parquet", "4.parquet"]
    for number, path in enumerate(paths):
        put(tmp_path / "data" / path, {"id": [number]})
    put(tmp_path / "elsewhere/5.parquet", {"id": [5]})
    (tmp_path / "data/c").symlink_to(tmp_path / "elsewhere")
    matched = {
        p for p in (tmp_path / "data").glob(pattern.replace("a/**", "a/**/*")) if p.is_file()
    }
    assert sorted(ids(f"{tmp_path}/data/{pattern}")) == sorted(int(p.stem) for p in matched)


def test_glob_enters_a_link_that_it_names_but_takes_no_file_twice(tmp_path):
    for number, path in enumerate(["data/a/train", "elsewhere"]):
        put(tmp_path / path / "0.parquet", {"id": [number]})
    (tmp_path / "data/b").mkdir()
    (tmp_path / "data/b/train").symlink_to(tmp_path / "elsewhere")
    assert ids(f"{tmp_path}/data/**/train") == [0, 1]
    (tmp_path / "data/latest").symlink_to("a")
    assert ids(f"{tmp_path}/data/*/train/*.parquet") == [0, 1]
    with pytest.raises(ArgumentError, match="stand alone"):
        nvt.Dataset(f"{tmp_path}/data/**.parquet")


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_web_server_is_read_through_a_cache(cache, tmp_path):
    for number in (1, 2):
        put(tmp_path / f"data/{number}.parquet", {"id": [number]})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"{cache}::http://127.0.0.1:{server.server_port}/data"
        try:
            assert ids(f"{url}/2.parquet") == [2]
            assert ids(f"{url}/*.parquet") == [1, 2]
        finally:
            server.shutdown()
