"""Client updates for the aggregators' tests, and their plain NumPy form."""

from collections import OrderedDict

import numpy as np

import tfbackend as tff

UPDATE = tff.to_type(OrderedDict(kernel=(np.float32, [2]), bias=np.float32))
FLOAT = tff.TensorType(np.float32)


def updates(rows):
    """An update for each row of three numbers."""
    table = np.array(rows, np.float32).reshape(-1, 3)
    return [OrderedDict(kernel=row[:2], bias=row[2]) for row in table]


def vector(update):
    return np.append(update["kernel"], update["bias"])


def first_round(process, *arguments):
    return process.next(process.initialize(), *arguments)


def clipped(rows, bound):
    rows = np.array(rows, np.float64)
    return rows * np.minimum(1, bound / np.linalg.norm(rows, axis=1, keepdims=True))
