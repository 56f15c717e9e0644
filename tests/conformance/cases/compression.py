"""EncodedSumFactory and compression_aggregator, on values whose rounding is not left to chance."""

import numpy as np

from tests.conformance.support import OD, aggregate, f32, i32, raises, sig


def case_values_on_the_levels(tff):
    factory = tff.aggregators.EncodedSumFactory.quantize_above_threshold(2, threshold=3)
    process = factory.create(tff.to_type(OD(v=(np.float32, [2, 2]), rest=[(np.int32, [3])])))
    values = [
        OD(v=f32([0, 3], [3, 0]), rest=[i32(1, 2, 700)]),
        OD(v=f32([-5, -5], [-5, -5]), rest=[i32(4, 5, 6)]),
    ]
    return OD(
        rounds=aggregate(process, [values], [[]]),
        initialize=sig(process.initialize),
        next=sig(process.next),
        unweighted=isinstance(factory, tff.aggregators.UnweightedAggregationFactory),
    )


def case_nearest_level(tff):
    quantize = tff.aggregators.EncodedSumFactory.quantize_above_threshold
    values = [f32(0.0, 0.3, 1.2, 3.0), f32(-4.0, 0.7, 2.4, 5.0)]
    return [
        aggregate(
            quantize(2, 0, stochastic=False, **options).create(tff.TensorType(np.float32, [4])),
            [values],
        )
        for options in ({}, {"min_max": [-1.0, 2.0]})
    ]


def case_bad_settings(tff):
    quantize = tff.aggregators.EncodedSumFactory.quantize_above_threshold
    return [
        raises(ValueError, quantize, quantization_bits=0),
        raises(ValueError, quantize, quantization_bits=17),
        raises(TypeError, quantize, quantization_bits=8.0),
        raises(ValueError, quantize, threshold=-1),
        raises(TypeError, quantize, threshold=1.5),
        raises(Exception, quantize(threshold=0).create, tff.TensorType(np.int32, [2])),
        raises(TypeError, quantize().create, tff.SequenceType(np.float32)),
    ]


def case_compression_aggregator(tff):
    value_type = tff.to_type(OD(v=(np.float32, [2]), s=np.float32))
    values = [OD(v=f32(3, 0), s=4.0), OD(v=f32(0.3, -0.4), s=0.0), OD(v=f32(-120, 0), s=5.0)]
    weighted = tff.learning.compression_aggregator().create(value_type, tff.TensorType(np.float32))
    plain = tff.learning.compression_aggregator(zeroing=False, clipping=False, weighted=False)
    return OD(
        weighted=aggregate(weighted, *[[values, [1.0, 2.0, 5.0]]] * 2),
        plain=aggregate(plain.create(value_type), [values]),
        plain_state=sig(plain.create(value_type).initialize),
    )
