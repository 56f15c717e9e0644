import pytest

from examples import scaffold


@pytest.mark.slow
def test_scaffold_is_ahead_of_fed_avg_on_clients_split_by_label():
    """Each has its best learning rate. The mean of ten rounds evens out FedAvg's swings."""
    corrected = scaffold.accuracies("scaffold", 0.03, rounds=70, seed=0)
    plain = scaffold.accuracies("fed_avg", 0.3, rounds=70, seed=0)
    assert sum(corrected[-10:]) / 10 > max(0.92, sum(plain[-10:]) / 10 + 0.02)
