import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.data.clients import rows_of
from tfbackend import storage
from tfbackend.runs.driver import run_rounds


@pytest.mark.slow
def test_a_client_of_500_mb_trains(tmp_path):
    width, rows = 1000, 125_000
    slope = np.linspace(-1, 1, width, dtype=np.float32)
    chunk = pa.FixedSizeListArray.from_arrays(pa.array(np.tile(slope, rows // 25)), width)
    piece = pa.table({"user": ["large"] * len(chunk), "x": chunk})
    with pq.ParquetWriter(tmp_path / "t.parquet", piece.schema) as writer:
        for _ in range(25):
            writer.write_table(piece)
    weights_type, batches = (
        tff.TensorType(np.float32, [width]),
        rows_of(x=(np.float32, [None, width])),
    )

    @tff.tensorflow.computation(batches)
    def fit_the_mean(data):
        def step(weights, batch):
            return weights - 0.01 * (weights - tf.reduce_mean(batch["x"], axis=0))

        return data.reduce(tf.zeros(weights_type.shape), step)

    @tff.federated_computation(tff.FederatedType(batches, tff.CLIENTS))
    def train(data):
        return tff.federated_mean(tff.federated_map(fit_the_mean, data))

    out = tmp_path / "run"
    run = run_rounds(train, tmp_path / "t.parquet", 1, out, client_column="user", batch_size=1000)
    np.testing.assert_allclose(run.output(), slope * (1 - 0.99**125), atol=1e-4)
    sizes = storage.file_sizes(out)
    assert sum(size for name, size in sizes.items() if name.endswith(".arrow")) > 500e6
    assert sum(size for name, size in sizes.items() if not name.endswith(".arrow")) < 1e6
    storage.delete(out)
