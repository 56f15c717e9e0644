"""Small computations that the runtime's tests share."""

import collections

import grpc
import numpy as np
import tensorflow as tf

import tfbackend as tff
from tfbackend.language.intrinsics import at_clients, at_server

add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
total = tff.federated_computation(lambda x: tff.federated_sum(x), at_clients(np.int32))

Sale = collections.namedtuple("Sale", ["price", "count"])
SALES = tff.SequenceType(Sale(np.float32, np.float32))


@tff.tensorflow.computation(SALES, np.float32)
def _takings(sales, fee):
    return sales.reduce(0.0, lambda sum_, sale: sum_ + (sale.price - fee) * sale.count)


@tff.federated_computation(at_server(np.float32), at_clients(SALES))
def takings(fee, sales):
    each = tff.federated_map(_takings, (sales, tff.federated_broadcast(fee)))
    return collections.OrderedDict(each=each, mean=tff.federated_mean(each), sales=sales)


def check_takings():
    """Calls `takings` in the current context, which moves every kind of value both ways."""
    dataset = tf.data.Dataset.from_tensor_slices(Sale([3.0, 5.0], [10.0, 1.0]))
    result = takings(1.0, [dataset, [], [Sale(2.0, 3.0)]])
    assert result == {"each": [24, 0, 3], "mean": 9, "sales": [[(3, 10), (5, 1)], [], [(2, 3)]]}
    assert isinstance(result["sales"][0][0], Sale)


def installed(context):
    return tff.framework.get_context_stack().install(context)


def loopback_channel(port, credentials=None):
    target, options = f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]
    if credentials is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, credentials, options)


def remote_context(stub, **options):
    def connect(cardinalities):
        executor = tff.framework.RemoteExecutor(stub, **options)
        executor.set_cardinalities(cardinalities)
        return executor

    factory = tff.framework.ResourceManagingExecutorFactory(connect)
    return tff.framework.SyncExecutionContext(factory)
