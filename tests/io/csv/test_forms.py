"""Each way of saving a table gives the clean file's rows, or a message that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, DataError, NvtabWarning
from tests.helpers import values

HEADER = ["id", "name", "price", "zip"]
ROWS = [
    ["1", "José", "1200.5", "01234"],
    ["2", "Oslo, NO", "-0.75", "12345"],
    ["3", "NA", "NA", "00501"],
    ["4", "Zoë", "13.25", "99999"],
]
CLEAN = {
    "id": [1, 2, 3, 4],
    "name": ["José", "Oslo, NO", "NA", "Zoë"],
    "price": [1200.5, -0.75, None, 13.25],
    "zip": ["01234", "12345", "00501", "99999"],
}


def text(rows=(HEADER, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return values(nvt.Dataset(tmp_path / name, **options))

    return read


FORMS = {
    "comma": text(),
    "tab": text(delimiter="\t"),
    "semicolon": text(delimiter=";"),
    "pipe": text(delimiter="|"),
    "control-a": text(delimiter="\x01"),
    "decimal commas": text(delimiter=";").replace(".", ","),
    "excel's sep line": "sep=;\n" + text(delimiter=";"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "crlf": text(lineterminator="\r\n"),
    "cr": text(lineterminator="\r"),
    "no last newline": text()[:-1],
    "bom": text().encode("utf-8-sig"),
    "utf-16": text().encode("utf-16"),
    "utf-16 with no mark": text().encode("utf-16-le"),
    "big-endian utf-16": text().encode("utf-16-be"),
    "utf-32": text().encode("utf-32"),
    "gzip": gzip.compress(text().encode()),
    "bz2": bz2.compress(text().encode()),
    "title": "Sales for March\n\n" + text(),
    "padded title": "Sales for March,,,\n,,,\n" + text(),
    "empty rows": text().replace("\n", "\n\n,,,\n"),
    "trailing empty columns": text().replace("\n", ",,\n"),
    "spaces after separators": text(delimiter="|")
    .replace("|Oslo, NO", ',"Oslo, NO"')
    .replace("|", ", "),
    "thousands": text(quoting=csv.QUOTE_ALL).replace("1200.5", "1,200.5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_rows(read, form):
    assert read(FORMS[form]) == CLEAN


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%Y", "%B %d, %Y"],
)
def test_dates_are_read_in_common_spellings(read, spelling):
    days = [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 12, 31)]
    rows = [["n", "day"], *([1, day.strftime(spelling)] for day in days)]
    assert read(text(rows))["day"] == days


UNITS = text([HEADER, ["no.", "", "EUR", "code"], *ROWS])
TOTAL = text([["name", "price"], ["a", 1], ["b", 2], ["Total", 3]])
TOTALS = {"name": ["a", "b"], "price": [1, 2]}
AMBIGUOUS = {
    "day or month": (
        "n,day\n1,01/02/2024\n",
        "dayfirst=",
        {"dayfirst": True},
        {"n": [1], "day": [datetime.datetime(2024, 2, 1)]},
    ),
    "decimals or thousands": (
        "n;x\n1;1.234\n",
        "decimal=",
        {"decimal": ","},
        {"n": [1], "x": [1234]},
    ),
    "no header": ("1,2\n3,4\n", "names=", {"names": ["a", "b"]}, {"a": [1, 3], "b": [2, 4]}),
    "units": (UNITS, r"line 2.*skiprows=\[1\]", {"skiprows": [1]}, CLEAN),
    "one unit": (text([HEADER, ["", "", "EUR", ""], *ROWS]), "skiprows=", {"skiprows": [1]}, CLEAN),
    "total": (TOTAL, "line 4.*skipfooter=1", {"skipfooter": 1}, TOTALS),
    "total that is data": (
        TOTAL,
        "skipfooter=0",
        {"skipfooter": 0},
        {"name": ["a", "b", "Total"], "price": [1, 2, 3]},
    ),
    "another code page": (
        "n,s\n1,Ťuk\n".encode("cp1250"),  # Windows-1252 has no letter for its first byte
        "encoding=",
        {"encoding": "cp1250"},
        {"n": [1], "s": ["Ťuk"]},
    ),
    "a stray quote": (
        'n,s\n1,"5 inch\n2,b\n',
        "line 2.*quotechar=None",
        {"quotechar": None},
        {"n": [1, 2], "s": ['"5 inch', "b"]},
    ),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, case):
    content, message, options, expected = AMBIGUOUS[case]
    with pytest.raises(DataError, match=message):
        read(content)
    assert read(content, **options) == expected


def test_windows_1252_is_read_with_a_warning_unless_it_is_named(read):
    with pytest.warns(NvtabWarning, match="table.csv is not Unicode.*Windows-1252.*encoding="):
        assert read(text().encode("cp1252")) == CLEAN
    assert read(text().encode("cp1252"), encoding="cp1252") == CLEAN


@pytest.mark.parametrize(("word", "encoding"), [("Łódź", "cp1250"), ("Привет", "cp1251")])
@pytest.mark.parametrize("plain_rows", [0, 300_000])
def test_another_code_page_is_never_misread_in_silence(read, word, encoding, plain_rows):
    content = ("n,s\n" + "1,just some letters\n" * plain_rows + f"2,{word}\n").encode(encoding)
    with pytest.warns(NvtabWarning, match="Windows-1252.*encoding="):
        read(content)
    assert read(content, encoding=encoding)["s"][-1] == word


WORDS = st.sampled_from(["José", "€5", "±", "“q”", "東京", "😀", "Привет", "a", "$1"])


@settings(max_examples=60)
@given(
    st.lists(WORDS, min_size=1, max_size=4),
    st.sampled_from([1, 700]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
)
def test_unicode_is_recognised_whatever_it_says(tmp_path_factory, words, repeats, encoding):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    path.write_bytes(text([("n", "s"), *enumerate(words * repeats)]).encode(encoding))
    assert values(nvt.Dataset(path, header=0))["s"] == words * repeats


def test_a_footer_is_skipped_in_a_compressed_file_too(read):
    assert (
        read(gzip.compress((TOTAL + "\nMade by a spreadsheet\n").encode()), skipfooter=2) == TOTALS
    )


def test_skiprows_within_the_data_is_refused(read):
    with pytest.raises(ArgumentError, match="above the first row of data"):
        read(text(), skiprows=[2])


def test_one_odd_cell_among_numbers_is_named(read):
    content = text([["n", "x"], *([i, i] for i in range(20)), [20, "#DIV/0!"]])
    with pytest.warns(NvtabWarning, match="'x' is read as text, because '#DIV/0!'"):
        assert read(content)["x"][-2:] == ["19", "#DIV/0!"]
    assert read(content, na_values="#DIV/0!")["x"] == [*range(20), None]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_lone_name_in_utf_16_is_a_header(read, encoding):
    assert read("id".encode(encoding)) == {"id": []}


def test_spaces_are_kept_unless_every_cell_has_them_or_is_quoted(read):
    assert read('x,y,z\n a,"a",a\n') == {"x": [" a"], "y": ["a"], "z": ["a"]}
    assert read('x, y,z\na, a,"a"\n') == {"x": ["a"], "y": ["a"], "z": ["a"]}


def test_a_zero_byte_in_a_cell_is_data(read):
    assert read("n,s\n1,a\0b\n2,c\n")["s"] == ["a\0b", "c"]


def test_a_short_row_is_named_by_its_line(read):
    with pytest.raises(DataError, match="table.csv, line 6: this row has 2 cells"):
        read(text() + "5,x\n")


def test_options_work_as_in_pandas(read):
    content = "a title\nx:y\n1:2\n"
    assert read(content, sep=":", header=1) == {"x": [1], "y": [2]}
    assert read(content, sep=":", header=1, names=["p", "q"], dtypes={"q": "str"}) == {
        "p": [1],
        "q": ["2"],
    }
    assert read("1,2\n", header=None) == {"0": [1], "1": [2]}


def test_header_names_match_the_workflows_in_any_case_and_spacing(tmp_path):
    (tmp_path / "t.csv").write_text(" User ID ,AGE\n7,1\n7,3\n")
    workflow = nvt.Workflow((["user_id"] >> ops.Categorify()) + ["age"])
    made = workflow.fit_transform(nvt.Dataset(tmp_path / "t.csv"))
    assert values(made) == {"user_id": [3, 3], "age": [1, 3]}


CELL = st.text(st.sampled_from('ab ,;"\n\r\té'), max_size=6).map("x{}x".format)


@settings(max_examples=40)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=12), st.integers(1, 5))
def test_whatever_pythons_writer_quotes_reads_back(tmp_path_factory, rows, partitions):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    path.write_bytes(text([("a", "b"), *rows], lineterminator="\r\n").encode())
    found = values(nvt.Dataset(path, sep=",", header=0, npartitions=partitions))
    assert list(zip(found["a"], found["b"], strict=True)) == rows


SPARK = 'id,text\n1,"the \\"big\\" one"\n2,"a,\\"\nb\\\\"\n3,C:\\temp\n4,\\N\n'


def test_sparks_escapes_are_read_with_the_option_that_the_error_names(read):
    with pytest.raises(DataError, match=r"line 2: a quote.*escapechar='\\\\'"):
        read(SPARK)
    expected = ['the "big" one', 'a,"\nb\\', "C:\\temp", "\\N"]
    assert read(SPARK, escapechar="\\") == {"id": [1, 2, 3, 4], "text": expected}


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_text_after_a_closing_quote_is_never_altered(read, sep):
    content = f'id{sep}name\n1{sep}5" nail\n2{sep}"Weird Al" Yankovic\n'
    with pytest.raises(DataError, match="line 3: a quote.*quotechar=None"):
        read(content)
    assert read(content, quotechar=None)["name"] == ['5" nail', '"Weird Al" Yankovic']


@settings(max_examples=60)
@given(
    st.lists(st.text('ab":,\\\n', min_size=1, max_size=6), min_size=1, max_size=5),
    st.sampled_from([",", "::"]),
)
def test_escaped_cells_and_long_separators_give_their_text(tmp_path_factory, cells, sep):
    quoted = (cell.replace("\\", "\\\\").replace('"', '\\"') for cell in cells)
    path = tmp_path_factory.mktemp("escaped") / "x.csv"
    path.write_text("".join(f'{n}{sep}"{cell}"{sep}x\n' for n, cell in enumerate(quoted)))
    options = {"sep": sep, "escapechar": "\\", "names": ["n", "text", "x"], "dtypes": "str"}
    assert values(nvt.Dataset(path, **options))["text"] == cells


def test_movielens_1m_has_three_columns(read):
    content = "1::One (1995)::Comedy\n2::Two: Again, (1996)::Drama|War\n"
    found = read(content, "movies.dat", sep="::", names=["id", "title", "genres"])
    titles = ["One (1995)", "Two: Again, (1996)"]
    assert found == {"id": [1, 2], "title": titles, "genres": ["Comedy", "Drama|War"]}
    with pytest.raises(ArgumentError, match="regular expression"):
        read(content, sep=r"\s+")


def zipped(**members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def test_an_archive_of_one_file_is_that_file(read, tmp_path):
    archive = zipped(**{"d/": "", "d/t.csv": text(), "__MACOSX/d/._t.csv": "x"})
    assert read(archive, "t.csv.zip") == CLEAN
    (tmp_path / "t.csv").write_text(text())
    with pytest.warns(NvtabWarning, match=r"t\.csv\.zip is left out"):
        assert values(nvt.Dataset(tmp_path)) == CLEAN
    assert read(zipped(t=text().encode("utf-16")), "t.zip") == CLEAN
    assert read(lzma.compress(text().encode()), "t.csv.xz") == CLEAN
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as packed:
        packed.add(tmp_path / "t.csv")
    for content, cause in [
        (zipped(a=text(), b=text()), r"holds 2 files, not one: \['a', 'b'\]"),
        (zipped(**{"[Content_Types].xml": "", "xl/a": ""}), "Excel workbook"),
        (archive[:-30], "zip archive that cannot be opened"),
        (zipped(t=text())[:40] + b"\xff" * 9 + zipped(t=text())[49:], "corrupt"),
        (lzma.compress(text().encode())[:-20], "cut short"),
        (tar.getvalue(), "tar archive"),
    ]:
        with pytest.raises(DataError, match=cause):
            read(content, "t.zip")


@pytest.mark.parametrize("zone", ["03:00:00 UTC", "03:00:00.000000 UTC", "05:00:00 +0200"])
def test_a_zone_set_apart_is_still_a_time(read, zone):
    content, time = f"at\n2019-10-01 {zone}\n", datetime.datetime(2019, 10, 1, 3)
    assert read(content) == {"at": [time.replace(tzinfo=datetime.UTC)]}
    if zone.endswith("UTC"):
        assert read(content, dtypes={"at": "datetime64[us]"}) == {"at": [time]}


def test_date_format_is_honoured_or_said_not_to_be(read):
    hours = [datetime.datetime(2014, 10, 21, 0), datetime.datetime(2014, 10, 30, 23)]
    content = "id,hour\n1005,14102100\n1010,14103023\n"
    assert read(content, date_format="%y%m%d%H") == {"id": [1005, 1010], "hour": hours}
    twice = "a,b\n14102100,14102100\n"
    with pytest.raises(DataError, match="all suit date_format"):
        read(twice, date_format="%y%m%d%H")
    found = read(twice, date_format="%y%m%d%H", dtypes={"a": "datetime64[us]"})
    assert found == {"a": hours[:1], "b": [14102100]}
    with pytest.warns(NvtabWarning, match="suits no column"):
        read(content, date_format="%Y-%m")
    with pytest.raises(DataError, match="line 4: '14139900'"):
        read(content + "1,14139900\n", date_format="%y%m%d%H", dtypes={"hour": "datetime64[us]"})
    assert read("d\n01.02.2024\n", dayfirst=False) == {"d": [datetime.datetime(2024, 1, 2)]}


@pytest.mark.parametrize("given", [[-999], -999.0, "-999", np.array([-999, 7]), range(-999, -998)])
def test_a_number_in_na_values_is_null_however_it_is_spelt(read, given):
    found = read("a;b;c\n-999,0;-999;-999x\n-9,99e2; -999;y\n1,5;2;z\n", na_values=given)
    assert found == {"a": [None, None, 1.5], "b": [None, None, 2], "c": ["-999x", "y", "z"]}


def test_words_in_na_values_are_spelt_as_the_file_spells_numbers(read):
    content = "a;b\n1.000;1\n1;-99,9\n"
    found = read(content, na_values=["1.000", "-99,90"], thousands=".", decimal=",")
    assert found == {"a": [None, 1], "b": [1, None]}


def test_a_bad_date_among_digits_is_reported(read):
    with pytest.raises(DataError, match="all suit date_format"):
        read("day,store\n240131,101011\n240230,101101\n", date_format="%y%m%d")
    with pytest.raises(DataError, match="line 3: '0' in column 'day'"):
        read("day,n\n20200102,1\n0,2\n", date_format="%Y%m%d")
    with pytest.raises(ArgumentError, match="has a code twice"):
        read("a\n1\n", date_format="%Y-%m-%d %H:%m")


def test_quotes_and_escapes_where_they_mean_nothing(read):
    content = '"Report" for May\n\nid,t\n1,a\n2,b\n"Total" 2 rows\n'
    assert read(content, skipfooter=1) == {"id": [1, 2], "t": ["a", "b"]}
    assert read("id,t\r\n1,C:\\\r\n2,c\\\r\n", escapechar="\\")["t"] == ["C:\\", "c\\"]
    with pytest.raises(DataError, match="line 3: a quote"):
        read('name\nBob\n"Weird Al" Yankovic\n')
