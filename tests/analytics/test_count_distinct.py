import numpy as np
import pytest

import tfbackend as tff

count_distinct = tff.analytics.count_distinct


def test_a_few_strings_or_none_are_not_taken_for_twenty():
    count = count_distinct.create_federated_hyperloglog_computation()
    assert [count([]), count([[]]), count([["a", "b"], ["a", "c"]])] == [0, 0, 3]


def test_a_larger_sketch_is_within_its_error_at_every_scale():
    count = count_distinct.create_federated_hyperloglog_computation(sketch_size=4096)
    for size in (100, 9_000, 60_000):
        words = np.arange(size).astype(bytes)
        found = count([words[: size * 2 // 3], words[size // 3 :]])
        assert found == pytest.approx(size, rel=3 * 1.04 / 4096**0.5)


def test_the_highest_rank_survives_the_secure_maximum_and_a_wide_hash_is_refused():
    sketch = count_distinct.build_client_hyperloglog_computation()
    first, second = sketch([0, 2**27 + 1]), sketch([2**26, 2**32 - 1])
    highest = count_distinct.build_federated_secure_max_computation()([first, second])
    assert highest.tolist() == [28, 27, *[0] * 29, 1]
    with pytest.raises(Exception, match="modulo 2"):
        sketch([2**32])
    with pytest.raises(ValueError, match="power of two"):
        count_distinct.create_federated_hyperloglog_computation(sketch_size=100)
