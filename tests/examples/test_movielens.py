import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import beam_pipelines
from examples import movielens

COLUMNS = ["user", "item", "rating", "time"]


def test_an_example_sees_only_its_users_earlier_ratings():
    rows = {"item": [7, 8, 9], "rating": [5.0, 1.0, 2.5], "time": np.int64([20, 20, 10])}
    (((items, generosity), _),) = movielens.make_batches(tf.data.Dataset.from_tensor_slices(rows))
    found = dict(zip(np.array(items), np.ravel(generosity), strict=True))
    assert found == {7: -0.25, 8: -0.25, 9: 0}


@pytest.mark.slow
def test_the_model_beats_the_items_mean_on_held_out_users(tmp_path):
    random = np.random.default_rng(0)
    users, items = np.divmod(random.choice(50 * 40, 1500, replace=False), 40)
    stars = random.normal(3.5, 0.6, 50)[users] + random.normal(0, 0.5, 40)[items]
    ratings = np.clip(random.normal(stars, 0.4).round(), 1, 5).astype(int)
    table = pd.DataFrame(np.c_[users + 1, items + 1, ratings, range(1500)], columns=COLUMNS)
    table.to_csv(tmp_path / "u.data", sep="\t", header=False, index=False)
    run = beam_pipelines.run_rounds(
        movielens.process,
        tmp_path / "u.data",
        30,
        tmp_path / "run",
        column_names=COLUMNS,
        client_column="user",
        holdout=0.2,
        eval_every=30,
        seed=1,
        pipeline_options=["--runner=inline"],
    )
    model, baseline = movielens.held_out_errors(run.path, tmp_path / "u.data")

    is_held_out = table.user.map(run.holds_out)
    means, held_out = table[~is_held_out].groupby("item").rating.mean(), table[is_held_out]
    assert baseline == pytest.approx(
        (held_out.item.map(means) - held_out.rating).pow(2).mean() ** 0.5
    )
    assert model < 0.9 * baseline
