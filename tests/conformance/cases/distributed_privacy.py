"""Hierarchical histograms, rotations and the distributed private mean, where no noise is drawn."""

import numpy as np
import tensorflow as tf

from tests.conformance import support
from tests.conformance.support import OD, aggregate, dataset, f32, i32, raises, secure, sig

# With the ends of the range, records beyond them, and records on the edges between bins.
RECORDS = [[0.0, 0.1, 0.1, 0.3, 0.7], [], [-1.0, 0.9, 0.6, 0.89, 0.5, 2.0], [0.25] * 9]
NOISY_TREES = [
    [[9.5], [2.25, 6.0], [1.5, -0.5, 4.0, 3.25], [0.5, 2.0, -1.0, 0.25, 3.0, 0.0, 1.5, 1.0]],
    [[20.0], [5.5, 9.0, 3.25], [1.0, 2.5, 3.0, 4.0, -1.0, 5.0, 0.5, 2.0, 1.75]],
]


def case_histograms(tff):
    build, found = tff.analytics.build_hierarchical_histogram_process, OD()
    data = [dataset(records, np.float32) for records in RECORDS]
    for name, options in OD(
        plain=OD(enable_secure_sum=False),
        central=OD(arity=3, clip_mechanism="distinct", dp_mechanism="central-gaussian"),
        secure=OD(arity=4),
    ).items():
        process = build(0.0, 0.9, 9, max_records_per_user=5, **options)
        with secure(tff):
            running = support.deployed(process)
            state, nothing = running.next(running.initialize(), data)
        tree = state.aggregated_hierarchical_histogram
        found[name] = OD(
            type=sig(process.next),
            counts=np.round(tree["flat_values"]),
            splits=tree["nested_row_splits"][0],
            is_stamped=bool(state.round_timestamp > 1.6e9),
            nothing=nothing,
        )
    return found


def case_decoder(tff):
    def answers(decoder, layers):
        leaves = range(len(layers[-1]))
        nodes = [(layer, n) for layer, row in enumerate(layers) for n in range(len(row))]
        return OD(
            nodes=f32(*(decoder.node_query(*node) for node in nodes)),
            ranges=f32(*(decoder.range_query(a, b) for a in leaves for b in leaves[a:])),
        )

    def decoder_of(layers, **options):
        return tff.analytics.HierarchicalHistogramDecoder(
            tf.ragged.constant(layers), -1.0, 3.0, **options
        )

    found = []
    for layers in NOISY_TREES:
        plain, efficient = decoder_of(layers), decoder_of(layers, use_efficient=True)
        found += [answers(plain, layers), answers(efficient, layers)]
        found.append(raises(ValueError, efficient.quantile_query, 0.5))
        efficient.enforce_consistency()
        found.append(answers(efficient, layers))
        found.append(f32(*(efficient.quantile_query(q) for q in (0.1, 0.5, 0.9))))
    exact = decoder_of([[8], [4, 4], [4, 0, 1, 3], [0, 4, 0, 0, 1, 0, 3, 0]])
    return OD(
        noisy=found,
        quantiles=f32(*(exact.quantile_query(n / 16) for n in range(17))),
        outside=[
            raises(ValueError, exact.node_query, 1, 2),
            raises(ValueError, exact.range_query, 0, 8),
        ],
        no_tree=raises(ValueError, decoder_of, [[1], [1, 0], [1, 0, 0]]),
    )


def case_gauss_stddev(tff):
    stddev = tff.analytics.differential_privacy.analytic_gauss_stddev
    budgets = [(0.1, 1e-5, 1.0), (1.0, 1e-6, 3.0), (8.0, 0.4, 0.5), (0.01, 0.1, 1.0)]
    return OD(
        found=f32(*(stddev(*budget) for budget in budgets)),
        refused=[raises(ValueError, stddev, *bad) for bad in [(0, 0.1, 1), (1, 1, 1), (1, 0.1, 0)]],
    )


def case_rotations(tff):
    aggregators = tff.aggregators
    clipping = aggregators.clipping_factory(5.0, aggregators.SumFactory())
    floats = aggregators.HadamardTransformFactory(clipping, num_repeats=2).create(
        tff.to_type(OD(v=(np.float32, [3]), s=np.float32))
    )
    integers = aggregators.DiscreteFourierTransformFactory().create(tff.TensorType(np.int32, [5]))
    values = [OD(v=f32(2, 4, 4), s=8.0), OD(v=f32(1, -1, 2), s=0.5)]
    return OD(
        floats=aggregate(floats, [values], [values[1:]]),
        integers=aggregate(integers, [[i32(1, -2, 300, 0, 7), i32(5, 5, 5, 0, -9)]]),
        type=sig(integers.next),
        no_repeat=raises(ValueError, aggregators.HadamardTransformFactory, num_repeats=0),
    )


def case_ddp(tff):
    def mean(rotation_type, **options):
        factory = tff.learning.ddp_secure_aggregator(0.0, 3, rotation_type=rotation_type, **options)
        return factory.create(tff.to_type(OD(v=(np.float32, [4]), s=np.float32)))

    # Norms 5, 0.05 and 0.02, and no mean near a multiple of 0.001, to which results are rounded.
    values = [
        OD(v=f32(3, 0, 0, 0), s=4.0),
        OD(v=f32(0, 0.03, -0.04, 0), s=0.0),
        OD(v=f32(0, 0, 0, 0.02), s=0.0),
    ]
    with secure(tff):
        (first,) = aggregate(mean("hd", zeroing=False), [values])
        later = aggregate(mean("dft", bits=16, zeroing=False), [values], [values])
    return OD(
        result=[np.round(part, 3) + np.float32(0) for part in first["result"].values()],
        measurements=[each["measurements"] for each in [first, *later]],
        # TFF cannot run this one: its proto nests too deeply.
        with_zeroing=str(mean("hd").next.type_signature.result.measurements),
        few_bits=raises(ValueError, tff.learning.ddp_secure_aggregator, 0.1, 1000, bits=9),
    )
