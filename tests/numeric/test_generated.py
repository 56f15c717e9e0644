"""Generated numeric programs give eager TensorFlow's answer, however they are run."""

import pytest

from tests.numeric.trials import Trial
from tfbackend.graphs.fences import for_xla

ON_TENSORS, UNDER_XLA = 1, 2


@pytest.mark.parametrize("seed", [UNDER_XLA, ON_TENSORS])
def test_a_few_programs_agree_with_eager_tensorflow(seed):
    trial = Trial(seed, size=8)
    assert list(trial.disagreements()) == []
    assert trial.summed.ran_on_xla_alone() == (seed == UNDER_XLA)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 8))
def test_more_programs_agree_with_eager_tensorflow(seed):
    assert list(Trial(seed).disagreements()) == []


@pytest.mark.slow
def test_the_programs_find_a_lack_of_fences_for_grappler(unfenced):
    assert any(any(Trial(seed).disagreements(["form"])) for seed in range(1, 100, 5))


@pytest.mark.slow
def test_the_programs_find_a_lack_of_fences_for_xla(monkeypatch):
    monkeypatch.setattr(for_xla, "add_fences", lambda graph_def: None)
    assert any(any(Trial(seed).disagreements(["call"])) for seed in range(0, 100, 5))
