import math

import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors


@pytest.fixture
def parse(load):
    """Reads the cells of one column of a file with semicolons."""

    def parse_column(cells, *spec, **options):
        contents = "user;n\n" + "".join(f"a;{cell}\n" for cell in cells)
        return [value for (value,) in load(contents, rows_of(n=spec), **options)["a"]]

    return parse_column


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["007", "+5", " -3 ", "12.0", "1.2e1", "3,0"], np.int32, [7, 5, -3, 12, 12, 3]),
        (["9007199254740993", "9.007199254740993e15"], np.int64, [2**53 + 1] * 2),
        (["18446744073709551615"], np.uint64, [2**64 - 1]),
        (["1,234,567", "1 500", "2.000.000"], np.int32, [1234567, 1500, 2000000]),
        (
            ["1.5", ".5", "2.", "1E2", "\u22122", "-inf"],
            np.float32,
            [1.5, 0.5, 2, 100, -2, -math.inf],
        ),
        (["1.125", "2.250"], np.float64, [1.125, 2.25]),
        (["1,125", "2,5"], np.float64, [1.125, 2.5]),
        (["1.234,5", "1\xa0234,5", "1,5e1"], np.float64, [1234.5, 1234.5, 15]),
        (["1,234.5", "1'234.5"], np.float64, [1234.5, 1234.5]),
        (["0.5"], np.float16, [0.5]),
        (["TRUE", "false", " Yes", "0"], np.bool_, [True, False, True, False]),
        (["007", "1.50", "NA", "null"], np.str_, ["007", "1.50", "NA", "null"]),
    ],
)
def test_text_is_parsed_as_declared(parse, cells, dtype, expected):
    assert parse(cells, dtype) == expected


@pytest.mark.parametrize(
    ("cell", "dtype", "problem"),
    [
        ("1.5", np.int32, "not a whole number"),
        ("nan", np.int32, "not a whole number"),
        ("1e999999999", np.int64, "not a whole number"),
        ("9223372036854775808", np.int64, "within 64 bits"),
        ("2147483648", np.int32, "does not fit int32"),
        ("-1", np.uint8, "does not fit uint8"),
        ("0xFF", np.int8, "not a number"),
        ("1e39", np.float32, "does not fit float32"),
        ("1e999", np.float64, "too large"),
        ("n/a", np.float32, "not a number"),
        ("#DIV/0!", np.float32, "not a number"),
        ("(2.5)", np.float32, "not a number"),
        ("12%", np.float32, "not a number"),
        ("1,234", np.float32, "--decimal_mark"),
        ("1.000", np.int32, "--decimal_mark"),
        ("1,000", np.int32, "--decimal_mark"),
        ("2", np.bool_, "not true or false"),
    ],
)
def test_a_bad_cell_gives_its_file_line_and_column(parse, cell, dtype, problem):
    with pytest.raises(errors.InputError, match=rf"table\.csv, line 3, column 'n': .*{problem}"):
        parse(["1", cell, "1"], dtype)


def test_the_decimal_mark_settles_what_could_be_either(parse):
    assert parse(["1,234", "1.5"], np.float64, decimal_mark=".") == [1234, 1.5]
    assert parse(["1,125", "1.000"], np.float64, decimal_mark=",") == [1.125, 1000]
    with pytest.raises(errors.InputError, match="not a number with --decimal_mark ','"):
        parse(["1.5"], np.float64, decimal_mark=",")


def test_one_columns_decimal_comma_speaks_for_the_others(load):
    floats = rows_of(x=np.float64, y=np.float64)
    assert load("user;x;y\na;1,125;2,5\n", floats) == {"a": [(1.125, 2.5)]}
    with pytest.raises(errors.InputError, match=r"column 'x': '1\.500' could hold"):
        load("user;x;y\na;1.500;2,5\n", floats)


def test_a_list_of_tags_does_not_turn_thousands_into_fractions(load):
    with pytest.raises(errors.InputError, match="--decimal_mark"):
        load('user,x,tags\na,"1,125","2,5"\n', rows_of(x=np.float64))


def test_text_spells_out_vectors(parse):
    assert parse(["[1, 2]", "[ 3  4 ]", "5 6"], np.int32, [2]) == [[1, 2], [3, 4], [5, 6]]
    assert parse(["[1.5]", "[]", "[1,125]"], np.float32, [None]) == [[1.5], [], [1, 125]]
    assert parse(["[[1, 2], [3, 4]]"], np.int32, [2, 2]) == [[[1, 2], [3, 4]]]
    assert parse(["[1]", ""], np.int32, [None], fill_empty="n=[]") == [[1], []]
    with pytest.raises(errors.InputError, match=r"line 3, column 'n': it has shape \[3\]"):
        parse(["[1, 2]", "[1, 2, 3]"], np.int32, [2])
    with pytest.raises(errors.InputError, match="line 3, column 'n': 'x' is not a number"):
        parse(["[1, 2]", "[x, 2]"], np.int32, [2])


def test_empty_cells_take_the_filler(parse):
    assert parse(["1", "", " "], np.int32, fill_empty=["7", "N=-1"]) == [1, -1, -1]
    assert math.isnan(parse([""], np.float32, fill_empty="nan")[0])
    with pytest.raises(errors.InputError, match="--fill_empty for column 'n': 'none' is not"):
        parse(["1", ""], np.int32, fill_empty="none")


@pytest.mark.parametrize(
    ("value", "spec", "problem"),
    [
        ("[[1, 2], [3]]", (np.int32, [None, None]), "differ in length"),
        ("[[1, 2, 3], [4, 5, 6]]", (np.int32, [3, 2]), r"shape \[2, 3\], where \[3, 2\]"),
        ("[1, null]", (np.int32, [2]), "the cell is empty"),
        ('["1,234"]', (np.float32, [1]), "--decimal_mark"),
        ('"[1,5; 2,5]"', (np.float32, [None]), "not a number"),
        ("1.5", (np.str_,), "is not text"),
        ("2", (np.bool_,), "does not fit bool"),
        ("-1", (np.uint64,), "does not fit uint64"),
        ("9223372036854775808.0", (np.int64,), "does not fit int64"),
    ],
)
def test_typed_values_are_never_bent_to_fit(load, value, spec, problem):
    with pytest.raises(errors.InputError, match=f"line 1, column 'n': .*{problem}"):
        load(f'{{"user": "a", "n": {value}}}\n', rows_of(n=spec), name="t.jsonl")
