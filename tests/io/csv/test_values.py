"""Cells keep their values, and limits are stated."""

import csv

import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import DataError
from tests.helpers import shared_data, values


@pytest.fixture
def dataset(tmp_path):
    def dataset(content, name="t.csv", **options):
        (tmp_path / name).write_text(content)
        return nvt.Dataset(tmp_path / name, **options)

    return dataset


def test_a_long_id_beside_a_blank_keeps_every_digit(dataset):
    assert values(dataset("id,n\n9007199254740993,1\n,2\n"))["id"] == [9007199254740993, None]


@pytest.mark.parametrize(("late", "expected"), [("1.5", 1.5), ("word", "word")])
@pytest.mark.filterwarnings("ignore::nvtab.errors.NvtabWarning")
def test_a_late_cell_of_another_type_is_seen_before_reading(dataset, late, expected):
    rows = "".join(f"{i},a\n" for i in range(100_000))
    assert values(dataset(f"x,s\n{rows}{late},a\n"))["x"][-1] == expected


@pytest.mark.parametrize("late", ["1.5", "word", "007"])
def test_a_cell_that_the_sample_missed_is_named_with_its_line(dataset, late):
    rows = [f"{i},{'a' * 40}\n" for i in range(100_000)]
    rows[30_000] = f"{late},a\n"
    with pytest.raises(DataError, match=rf"t.csv, line 30002: '{late}'.*dtypes="):
        dataset("x,s\n" + "".join(rows)).compute()


def test_a_blank_line_in_one_column_is_a_null_row(dataset):
    assert values(dataset("x\n1\n\n3\n")) == {"x": [1, None, 3]}


def test_the_fitted_schema_types_digits_as_text(dataset):
    workflow = nvt.Workflow(["zip"] >> ops.Categorify())
    workflow.fit(dataset("zip,n\n01234,1\n12345,1\n12345,1\n", "train.csv"))
    assert values(workflow.transform(dataset("zip,n\n12345,1\n1234,1\n", "valid.csv"))) == {
        "zip": [3, 2]
    }


def test_hex_ids_and_zip_codes_stay_text(dataset):
    assert values(dataset("id,zip\n00e12345,01234\n12345678,12345\n")) == {
        "id": ["00e12345", "12345678"],
        "zip": ["01234", "12345"],
    }


@pytest.mark.parametrize("part_size", [1, 100, 100_000, None])
def test_quoted_newlines_give_the_same_rows_at_every_partition_size(tmp_path, part_size):
    count = 40 if part_size in (1, 100) else 200_000  # the larger spans several blocks
    notes = [f'line one\n{i},"two"\n' for i in range(count)]
    with open(tmp_path / "t.csv", "w", newline="") as file:
        csv.writer(file).writerows([("n", "note"), *enumerate(notes)])
    found = values(nvt.Dataset(tmp_path / "t.csv", part_size=part_size))
    assert found == {"n": list(range(count)), "note": notes}


def test_files_of_one_folder_share_their_types(tmp_path, any_client):
    (tmp_path / "day_2.csv").write_text("x,s\n1,5\n")
    (tmp_path / "day_10.csv").write_text("S;X\nb;2,5\n")
    found = values(nvt.Dataset(tmp_path, client=any_client))
    assert found == {"x": [1.0, 2.5], "s": ["5", "b"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("criteo_sample.csv", [f"C{i}" for i in range(1, 27)]),
        ("movielens_sample.csv", ["title", "genres", "gender", "zip"]),
    ],
)
def test_public_samples_read_as_in_pandas(name, text):
    """The text columns are those that the data's own descriptions give."""
    ours = nvt.Dataset(shared_data(name)).compute()
    theirs = pd.read_csv(shared_data(name), dtype=dict.fromkeys(text, "str"))
    assert set(ours.select_dtypes("str")) == set(text)
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


def test_ten_thousand_columns_and_a_cell_of_megabytes_are_read(dataset):
    names = [f"c{i}" for i in range(10_000)]
    wide = dataset(f"{','.join(names)}\n{','.join(map(str, range(10_000)))}\n", columns=["c9999"])
    assert values(wide) == {"c9999": [9999]}
    assert values(dataset(f"n,s\n1,{'x' * 9_000_000}\n", "long.csv"))["s"] == ["x" * 9_000_000]


def test_too_many_columns_are_refused(dataset):
    with pytest.raises(DataError, match="limit of 50,000 columns"):
        dataset(",".join(f"c{i}" for i in range(50_001)) + "\n" + "1," * 50_000 + "1\n").compute()


def test_too_long_a_row_is_refused(dataset):
    with pytest.raises(DataError, match="line 2: this row is longer than the limit of 64 MiB"):
        dataset(f"n,s\n1,{'x' * (65 << 20)}\n").compute()
