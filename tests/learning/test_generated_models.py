"""Generated Keras models, against `model.fit` and `model.evaluate`."""

import pytest

from tests.learning import generated_models

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:keras")

QUICK = (0,)
SLOW = (2, 3, 5, 9, 37)  # The last writes in a branch, inside a subclass.


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_one_client_is_keras_on_the_same_batches(seed):
    generated_models.check(seed)
