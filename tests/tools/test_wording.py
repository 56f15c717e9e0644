import pytest

from tfbackend.tools import wording


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.0312, "0.031 s"), (42.4, "42 s"), (125, "2 min 5 s"), (7380, "2 h 3 min")],
)
def test_a_time_takes_the_unit_that_suits_it(seconds, text):
    assert wording.duration(seconds) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [(1234567, "1,234,567"), (0.123456, "0.1235"), (54321.9, "54,322"), (2e-9, "2e-09")],
)
def test_a_count_is_whole_and_a_float_is_short(value, text):
    assert wording.number(value) == text
