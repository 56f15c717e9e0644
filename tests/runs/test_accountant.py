import numpy as np
import pytest

from beam_pipelines import run_rounds
from tests.learning import small_models
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend.aggregators import accounting
from tfbackend.beam_pipelines import partition


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Private rounds for 100 of 10,000 clients, with noise 1."""
    program, batches = package(programs.private_fed_avg), small_models.client(0, 1)
    clients = {str(index): batches for index in range(10_000)}
    store = partition.prepare_store(clients, tmp_path_factory.mktemp("store"), program.client_type)

    def launch(out, rounds, **arguments):
        defaults = {"clients_per_round": 100, "pipeline_options": INLINE}
        return run_rounds(program, store, rounds, out, **(defaults | arguments))

    return launch


def test_cohorts_are_poisson_and_epsilon_goes_on_through_a_resume(launch, tmp_path):
    launch(tmp_path, 40)
    records = launch(tmp_path, 100).records
    spent = records[-1]["privacy"]
    assert spent["epsilon"] == pytest.approx(1.2, abs=0.05)
    assert (spent["delta"], spent["sampling"]) == (1e-5, "poisson")
    assert any("client_work" in name for name in spent["not_private"])
    assert np.all(np.diff([record["privacy"]["epsilon"] for record in records]) > 0)
    sizes = np.array([record["clients"] for record in records])
    assert abs(sizes.mean() - 100) < 6  # Six standard errors.
    assert 5 < sizes.std() < 15


def test_a_seed_fixes_the_cohorts_but_not_the_noise_and_claims_no_gain(launch, tmp_path):
    first, second = launch(tmp_path / "a", 100, seed=1), launch(tmp_path / "b", 3, seed=1)
    spent = first.records[-1]["privacy"]
    assert spent["epsilon"] == pytest.approx(96, abs=1)
    assert spent["sampling"] == "none"
    assert [r["clients"] for r in first.records[:3]] == [r["clients"] for r in second.records]
    assert not np.array_equal(*(programs.tensors(run.state(1))[0] for run in (first, second)))


def test_rounds_redone_after_a_rollback_count(launch, tmp_path):
    launch(tmp_path, 3)
    for _ in range(2):
        next(tmp_path.glob("checkpoints/000003*")).write_bytes(b"damaged")
        run = launch(tmp_path, 3, delta=1e-6)
    spent = launch(tmp_path, 4, delta=1e-6).records[-1]["privacy"]
    assert spent["rounds_counted"] == 6
    assert spent["epsilon"] == accounting.epsilon(run.package.privacy, 6, 1e-6, 0.01)


@pytest.mark.parametrize("options", [INLINE, None], ids=["inline", "embedded"])
def test_a_round_whose_cohort_is_empty_still_adds_noise(launch, tmp_path, options):
    run = launch(tmp_path, 6, clients_per_round=1, seed=0, pipeline_options=options)
    empty = next(record["round"] for record in run.records if record["clients"] == 0)
    before, after = (programs.tensors(run.state(number))[0] for number in (empty - 1, empty))
    assert np.all(np.isfinite(after))
    assert not np.array_equal(before, after)


def test_what_the_run_itself_releases_is_listed(launch, tmp_path):
    evaluation = {"evaluation": package(programs.fed_eval), "eval_data": programs.examples()}
    run = launch(tmp_path, 1, max_failed_fraction=0.1, **evaluation)
    released = "; ".join(run.records[0]["privacy"]["not_private"])
    assert all(word in released for word in ("number of clients", "failed", "evaluation"))


@pytest.mark.parametrize(
    ("program", "delta", "epsilon"),
    [
        (programs.noisy_total, None, "unknown"),
        (programs.running_total, 1e-5, "unknown"),
        (programs.running_total, None, None),
    ],
)
def test_an_unknown_mechanism_has_an_unknown_epsilon(tmp_path, program, delta, epsilon):
    arguments = {"delta": delta, "pipeline_options": INLINE}
    [record] = run_rounds(package(program), programs.numbers(), 1, tmp_path, **arguments).records
    assert record.get("privacy", {}).get("epsilon") == epsilon
