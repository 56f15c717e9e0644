import collections

import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.language import types

TABLE = "p10,label,user,p2,p1\n3,0,a,2,1\n6,1,a,5,4\n9,1,a,8,7\n"
VECTOR = types.TensorType(np.float32, [3])
PAIRS = types.SequenceType((VECTOR, np.int32))
EXPECTED = {"a": [([1, 2, 3], 0), ([4, 5, 6], 1), ([7, 8, 9], 1)]}


@pytest.mark.parametrize(
    "columns",
    ["p1+p2+p10,label", "p*,label", "p1,p2,p10,label", ["P1+p2+p10", "LABEL"], "1=label,0=p*"],
)
def test_columns_map_to_unnamed_fields(load, columns):
    assert load(TABLE, PAIRS, columns=columns) == EXPECTED


@pytest.mark.parametrize("columns", ["x=p*", "x=p1,p2,p10", "label=label,x=p1+p2+p10"])
def test_named_fields_need_only_the_columns_that_differ(load, columns):
    assert load(TABLE, rows_of(x=(np.float32, [3]), label=np.int32), columns=columns) == EXPECTED


@pytest.mark.parametrize("client_type", [types.SequenceType(np.int32), rows_of(other=np.int32)])
def test_a_lone_field_takes_the_lone_column(load, client_type):
    (values,) = load("n,user\n1,a\n2,a\n", client_type).values()
    assert np.ravel(values).tolist() == [1, 2]


def test_a_field_may_take_the_client_column(load):
    found = load("user,n\n07,1\n8,2\n07,3\n", rows_of(user=np.int32, n=np.int32))
    assert found == {"07": [(7, 1), (7, 3)], "8": [(8, 2)]}


def test_batch_size_serves_a_program_that_expects_batches(load):
    batches = rows_of(x=(np.float32, [None, 3]), label=(np.int32, [None, 1]))
    assert load(TABLE, batches, columns="x=p*", batch_size=2) == {
        "a": [([[1, 2, 3], [4, 5, 6]], [[0], [1]]), ([[7, 8, 9]], [[1]])]
    }


def test_a_value_that_is_no_sequence_takes_the_one_row(load):
    record = types.to_type(collections.OrderedDict(n=np.int32, word=np.str_))
    assert load("user,word,n\nb,x,1\na,y,2\n", record) == {"a": (2, "y"), "b": (1, "x")}
    with pytest.raises(errors.InputError, match=r"Client 'b' has 2 rows.*SequenceType"):
        load("user,word,n\nb,x,1\na,y,2\nb,z,3\n", record)


def test_a_lone_string_takes_the_id(load):
    assert load("user,n\nb,1\né,2\nb,3\n", types.TensorType(np.str_)) == {"b": "b", "é": "é"}


def test_a_missing_column_lists_those_found_and_the_nearest(load):
    with pytest.raises(errors.InputError, match=r"no column 'lable'.*'p10'.*mean 'label'\?"):
        load(TABLE, rows_of(lable=np.int32, p1=np.int32))
    with pytest.raises(errors.InputError, match=r"no column 'usr'.*'p10'.*mean 'user'\?"):
        load(TABLE, PAIRS, client_column="usr")


@pytest.mark.parametrize(
    ("client_type", "options", "message"),
    [
        (PAIRS, {}, "does not name the field '0'.*--columns"),
        (PAIRS, {"columns": "p1+p2,label"}, "2 columns do not make the field '0'"),
        (PAIRS, {"columns": "p1,p2,label"}, "3 columns for 2 fields"),
        (PAIRS, {"columns": "z=p1"}, "names the field 'z'"),
        (PAIRS, {"columns": "q*,label"}, r"no column 'q\*'"),
        (rows_of(label=(np.int32, [None])), {}, "give --batch_size"),
        (rows_of(x=(np.int32, [None, 3])), {"columns": "p*"}, "give --batch_size"),
        (rows_of(label=np.int32), {"batch_size": 2}, "--batch_size 2 does not suit"),
        (rows_of(label=(np.int32, [2])), {"batch_size": 2}, "line 4 starts a last batch of 1"),
        (types.to_type((PAIRS, np.int32)), {}, "Change the program to take one client value"),
    ],
)
def test_a_misfit_says_what_to_change(load, client_type, options, message):
    with pytest.raises(errors.InputError, match=message):
        load(TABLE, client_type, **options)
