import keras
import pytest

from examples import poisoned_digits


@pytest.mark.slow
def test_the_median_stays_within_two_points_of_clean_training_where_the_mean_fails():
    def accuracies(aggregator, *attacks):
        keras.utils.set_random_seed(0)
        training = poisoned_digits.process(aggregator)
        clients = map(poisoned_digits.train_clients, attacks)
        return [poisoned_digits.accuracy(training, each, rounds=50) for each in clients]

    clean, poisoned = accuracies("mean", "none", "sign_flip")
    assert clean > 0.95 and poisoned < 0.3
    assert min(accuracies("median", "sign_flip", "label_flip")) > clean - 0.02
