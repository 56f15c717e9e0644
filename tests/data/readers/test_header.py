import numpy as np
import pytest

from tests.data.clients import read_store, read_tables, rows_of
from tfbackend import errors
from tfbackend.beam_pipelines.partition import partition, prepare_store
from tfbackend.data.options import DataOptions
from tfbackend.language import types

N = rows_of(n=np.str_)
LONE_TEXT = types.SequenceType(np.str_)
ONE_CLIENT = {"split": "iid", "num_clients": 1}

CENSUS = (
    "44, Private, 120500, Nurse, Peru, <=50K\n"
    "23, ?, 98000, ?, Chile, <=50K\n"
    "61, Self-emp, 310400, Baker, Peru, >50K\n"
    "\n"
)


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        (CENSUS, {"client_column": "country"}),
        (CENSUS, {"client_column": "Peru"}),
        (CENSUS, ONE_CLIENT),
        ("|1x3 Cross validator\n" + CENSUS, {"client_from_file": True}),
        ("1\t2\t3\n4\t5\t6\n", {"client_column": "1"}),
        ("1::10::5\n2::11::3\n", {"client_column": "1", "delimiter": "::"}),
        ("58.0,?,1.5\n61.0,2.0,0.5\n", ONE_CLIENT),
        ("ann,1,2\nbob,3,4\n", {"client_column": "ann"}),
        ("user,7\nadmin,3\nuser,5\n", {"client_column": "user"}),
        ("user,red\nadmin,blue\nuser,green\n", {"client_column": "user"}),
        ("ann,2024-01-02\nbob,2024-03-04\n", ONE_CLIENT),
        ("ann,true\nbob,false\n", ONE_CLIENT),
        ("ann,12%\nbob,7%\n", ONE_CLIENT),
        ("red,big,a\nred,small,b\nblue,big,c\n", ONE_CLIENT),
        ("unknown,3,4\n17,5,6\n18,7,8\n", ONE_CLIENT),
        ("ann,3\n", {"client_from_file": True}),
        ("3\n4\n", ONE_CLIENT),
    ],
)
def test_a_first_row_of_data_is_refused_as_a_header(tmp_path, contents, options):
    (tmp_path / "t.data").write_text(contents)
    with pytest.raises(errors.InputError, match=r"header seems to be missing.*--column_names"):
        partition(tmp_path / "t.data", tmp_path / "store", DataOptions(**options))


@pytest.mark.parametrize(
    ("contents", "client_type", "columns"),
    [
        ("good day\nhow are you\n", LONE_TEXT, ()),
        ("cat\ndog\ncat\n", N, ()),
        ("apple,pear\nplum,fig\n", rows_of(v=(np.str_, [2])), "v=*"),
        ("apple,apricot\nplum,fig\n", rows_of(v=(np.str_, [2])), "v=a*"),
    ],
)
def test_a_header_in_doubt_must_be_named_by_the_program(
    tmp_path, caplog, contents, client_type, columns
):
    path = tmp_path / "t.txt"
    path.write_text(contents)
    options = DataOptions(columns=columns, **ONE_CLIENT)
    with pytest.raises(errors.InputError, match=r"could be a header or data.*--column_names"):
        prepare_store(path, tmp_path / "own", client_type, options)
    store = partition(path, tmp_path / "store", DataOptions(**ONE_CLIENT))
    assert "though it could be data" in caplog.text
    with pytest.raises(errors.InputError, match="could be a header or data"):
        read_store(store, client_type, columns=columns)


def test_one_file_without_a_header_is_noticed_among_others(tmp_path):
    (tmp_path / "a.csv").write_text("n\ncat\n")
    (tmp_path / "b.csv").write_text("dog\nowl\n")
    with pytest.raises(errors.InputError, match=r"b\.csv: its first row could be a header or data"):
        read_tables(tmp_path / "*.csv", tmp_path / "s", N, fill_empty="n=", **ONE_CLIENT)


def test_a_missing_client_column_suggests_a_missing_header(load):
    with pytest.raises(errors.InputError, match=r"no column 'user'.*--column_names"):
        load("ann,red\nbob,blue\n", N)


@pytest.mark.parametrize(
    ("contents", "client_type", "options", "expected"),
    [
        ("n\ncat\nn\n", N, ONE_CLIENT, [("cat",), ("n",)]),
        ("text\ngood day\n", LONE_TEXT, ONE_CLIENT, ["good day"]),
        ("pet\ncat\n", LONE_TEXT, ONE_CLIENT | {"columns": "pet"}, ["cat"]),
        ("pet\ncat\n", LONE_TEXT, ONE_CLIENT | {"header_line": 1}, ["cat"]),
        ("tag1,tag2\na,b\n", N, ONE_CLIENT | {"columns": "tag1"}, [("a",)]),
        ("size\n1\n2\n", LONE_TEXT, ONE_CLIENT, ["1", "2"]),
        ("who,pet\na,cat\n", LONE_TEXT, {"client_column": "who"}, ["cat"]),
        ("user,2019,2020\na,5,7\n", N, {"columns": "2020"}, [("7",)]),
        ("user,0,1,2\na,5,7,9\n", N, {"columns": "1"}, [("7",)]),
        ("user,1,5\n7,5,9\n", N, {"columns": "5"}, [("9",)]),
        ("user,n,50\na,5,7\n", N, {}, [("5",)]),
        ("0,1\n7,8\n", N, {"client_column": "0", "columns": "1"}, [("8",)]),
        ("user,n\nuser,1\n", N, {}, [("1",)]),
    ],
)
def test_a_real_header_is_taken(load, contents, client_type, options, expected):
    assert list(load(contents, client_type, **options).values()) == [expected]


@pytest.mark.parametrize("top", ["", "|1x3 Cross validator\n", "\n\n"])
def test_the_census_layout_is_read_as_published(load, top):
    found = load(
        top + CENSUS,
        rows_of(age=np.int32, job=np.str_, income=np.str_),
        name="adult.test",
        column_names="age,work,weight,job,country,income",
        client_column="country",
        missing="?",
        fill_empty="job=none",
    )
    assert found == {
        "Peru": [(44, "Nurse", "<=50K"), (61, "Baker", ">50K")],
        "Chile": [(23, "none", "<=50K")],
    }


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", "::"])
def test_the_names_show_the_delimiter(load, delimiter):
    contents = "196,242,3\n22,377,1\n196,51,2\n".replace(",", delimiter)
    found = load(contents, rows_of(rating=np.int32), column_names=["user", "item", "rating"])
    assert found == {"196": [(3,), (2,)], "22": [(1,)]}


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("a,?\nb,2\n", {}, {"a": [("?",)], "b": [("2",)]}),
        ("a,\nb,2\n", {"fill_empty": "0"}, {"a": [("0",)], "b": [("2",)]}),
        ("User,N\na,1\n", {}, {"a": [("1",)]}),
        ("who,size\na,1\n", {"header_line": 1}, {"a": [("1",)]}),
        ("Sizes, by user, 2024\n\na,1\n", {"header_line": 1}, {"a": [("1",)]}),
        ("who,size\na,1\n", {"header_line": 0}, {"who": [("size",)], "a": [("1",)]}),
        ("  a   1\n bb  22\n", {"delimiter": " "}, {"a": [("1",)], "bb": [("22",)]}),
    ],
)
def test_rows_begin_where_the_flags_say(load, contents, options, expected):
    assert load(contents, N, column_names="user,n", **options) == expected


def test_a_lone_column_keeps_its_commas_and_its_first_row(load):
    found = load("well, well\nno\nyes; no\n", LONE_TEXT, column_names="line", **ONE_CLIENT)
    assert found == {"0": ["well, well", "no", "yes; no"]}


@pytest.mark.parametrize(
    ("contents", "column_names", "message"),
    [
        ("who,size\na,1\nb,2\n", "user,n", "line 1: .* looks like a header.*--header_line 1"),
        ("n,user\nred,ann\n", "user,n", "looks like a header"),
        ("user,colour\nann,red\n", "user,n", "looks like a header"),
        ("who,job,town,age\na,b,c,1\nd,e,f,2\n", "user,n,p,q", "looks like a header"),
        ("user,2019,2020\na,5,7\n", "user,n,m", "looks like a header"),
        ("a,1,2\nb,3,4\n", "user,n", "line 1: the row has 3 cells, but --column_names has 2"),
        ("a,1\nb,3\n", "user,n,m", "line 1: the row has 2 cells, but --column_names has 3"),
        ("a,1\nb,3\n", "user", "line 1: the row has 2 cells, but --column_names has 1"),
        ("7\na,1\nb,3\n", "user,n", "line 1: the row has 1 cell"),
        ("a;1,5\nb;2,5\n", "user,n", "could be separated by"),
        ("a,1\n", "user,User", "'user' 2 times"),
        ("a,1\n", "user,", "an empty name"),
    ],
)
def test_names_that_do_not_suit_the_file_are_refused(load, contents, column_names, message):
    with pytest.raises(errors.InputError, match=message):
        load(contents, N, column_names=column_names)


def test_names_that_a_format_has_no_use_for_are_reported(load, caplog):
    assert load('{"user": "a", "n": "b"}', N, column_names="p,q", sheet="s") == {"a": [("b",)]}
    assert "--column_names is not used" in caplog.text
    assert "--sheet is not used" in caplog.text
