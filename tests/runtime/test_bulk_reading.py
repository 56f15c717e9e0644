"""Datasets that are read in blocks give the elements that tf.data gives one by one."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tfbackend.runtime.arguments import packing

PIPELINES = {
    "rows": lambda numbers: numbers.map(
        lambda n: collections.OrderedDict(z=tf.strings.as_string(n), a=tf.fill([2, 1], n))
    ),
    "strings": lambda numbers: numbers.map(lambda n: tf.strings.as_string(tf.range(n % 4))),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_each_client_gets_its_own_elements_in_order(name):
    datasets = [PIPELINES[name](tf.data.Dataset.range(size)) for size in (0, 1029, 1, 0, 3)]
    sequence_type = tff.SequenceType(tff.types.tensorflow_to_type(datasets[0].element_spec))
    packed = packing.pack_clients(datasets, sequence_type)
    found = packing.unpack_clients(packed, sequence_type, len(datasets))
    np.testing.assert_equal(found, [list(dataset.as_numpy_iterator()) for dataset in datasets])
