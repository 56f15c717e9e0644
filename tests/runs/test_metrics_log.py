import io
import json

import numpy as np
import pytest

from tfbackend.language import types
from tfbackend.runs import metrics_log


def test_values_become_strict_json():
    tensors = [
        np.array([np.nan, np.inf, -np.inf, 0.5], np.float32),
        np.array([b"caf\xc3\xa9\n", b"\xff"], object),
        np.array(True),
        np.array(2**62 + 1),
    ]
    value_type = types.to_type(
        {"odd": (np.float32, [4]), "text": (np.str_, [2]), "pair": [np.bool_, np.int64], "no": ()}
    )
    line = metrics_log.to_line({"output": metrics_log.to_json(tensors, value_type, save=None)})
    assert line.count(b"\n") == 1
    assert json.loads(line)["output"] == {
        "odd": ["NaN", "Infinity", "-Infinity", 0.5],
        "text": ["café\n", {"base64": "/w=="}],
        "pair": [True, 2**62 + 1],
        "no": [],
    }


def test_a_tensor_of_over_ten_thousand_values_is_a_file():
    saved = {}

    def save(index, data):
        saved[index] = np.load(io.BytesIO(data))
        return f"{index}.npy"

    tensors = [np.arange(10_000), np.arange(10_001), np.array([b"word"] * 10_001, object)]
    value_type = types.to_type([(np.int64, [None]), (np.int64, [None]), (np.str_, [None])])
    small, *large = metrics_log.to_json(tensors, value_type, save)
    assert small == list(range(10_000))
    assert large == [{"file": "1.npy"}, {"file": "2.npy"}]
    assert saved[1].tolist() == list(range(10_001))
    assert saved[2].tolist() == [b"word"] * 10_001


@pytest.mark.parametrize("odd", [b"x" * 5000, b"end\0"], ids=["long", "zero"])
def test_strings_that_padding_would_blow_up_or_spoil_are_joined(odd):
    saved = []

    def save(index, data):
        saved.append(data)
        return len(saved) - 1

    strings = np.array([odd, b"", *[b"w"] * 12_000], object).reshape(2, -1)
    names = metrics_log.to_json([strings], types.TensorType(np.str_, [2, None]), save)
    joined, ends = (np.load(io.BytesIO(saved[names[key]])) for key in ("file", "ends"))
    assert ends.shape == strings.shape
    found = [part.tobytes() for part in np.split(joined, ends.ravel()[:-1])]
    assert found == strings.ravel().tolist()
    assert sum(map(len, saved)) < 120_000
