"""However a round is retried, killed or raced, one noised value stays, and any other is counted."""

import threading

import pytest

from beam_pipelines import load_run
from tests.privacy.programs import by_hand, gaussian, launch, spent
from tfbackend import storage
from tfbackend.rounds import steps


def values_of(out, number):
    return sorted(path.parent.name for path in out.glob(f"*/{number:06d}-*.npz"))


ONE_VALUE = ["checkpoints", "outputs"]


class Killed(BaseException):
    pass


def before_the_marker(monkeypatch, number, action):
    publish = storage.publish

    def hooked(draft, path):
        if path.endswith(f"rounds/{number:06d}.json"):
            action()
        publish(draft, path)

    monkeypatch.setattr(storage, "publish", hooked)


def die_once():
    deaths = [Killed()]

    def die():
        if deaths:
            raise deaths.pop()

    return die


def test_a_job_that_starts_over_draws_the_same_cohort_and_noise(tmp_path, monkeypatch):
    """As when a runner loses a worker: nothing is rolled back, and the steps just run again."""
    run_inline = steps.run_inline

    def retrying(chain):
        chain = list(chain)
        with pytest.raises(Killed):
            run_inline(chain)
        run_inline(chain)

    before_the_marker(monkeypatch, 1, die_once())
    monkeypatch.setattr(steps, "run_inline", retrying)
    run = launch(gaussian(), 100, 2, tmp_path)
    assert values_of(tmp_path, 1) == ONE_VALUE
    assert spent(run)["epsilon"] == by_hand((1.0, 0.1, 2))
    assert run.state(2)["model"] != 2 * run.state(1)["model"]


def test_two_attempts_at_once_write_the_same(tmp_path, monkeypatch):
    run_inline = steps.run_inline

    def twice(chain):
        chain = list(chain)
        other = threading.Thread(target=run_inline, args=[chain])
        other.start()
        run_inline(chain)
        other.join()

    before_the_marker(monkeypatch, 1, threading.Barrier(2, timeout=60).wait)
    monkeypatch.setattr(steps, "run_inline", twice)
    assert spent(launch(gaussian(), 100, 1, tmp_path))["rounds_counted"] == 1
    assert values_of(tmp_path, 1) == ONE_VALUE


def test_a_launch_that_is_killed_leaves_a_round_that_is_deleted_and_counted(tmp_path, monkeypatch):
    before_the_marker(monkeypatch, 2, die_once())
    with pytest.raises(Killed):
        launch(gaussian(), 100, 2, tmp_path)
    (unmarked,) = tmp_path.glob("checkpoints/000002-*")
    run = launch(gaussian(), 100, 2, tmp_path)
    assert values_of(tmp_path, 2) == ONE_VALUE and not unmarked.exists()
    assert spent(run)["epsilon"] == by_hand((1.0, 0.1, 3))


def test_a_job_that_is_taken_over_as_it_commits_leaves_no_marker(tmp_path, monkeypatch):
    write, taken = storage.write_pieces, []

    def hooked(path, *arguments, **options):
        if "checkpoints/000001" in path and not taken:
            taken.append(None)
            taken.append(launch(gaussian(), 100, 1, tmp_path, take_over=True).state())
        write(path, *arguments, **options)

    monkeypatch.setattr(storage, "write_pieces", hooked)
    with pytest.raises(RuntimeError, match="taken"):
        launch(gaussian(), 100, 1, tmp_path)
    assert load_run(tmp_path).state() == taken[1]
    last = spent(launch(gaussian(), 100, 2, tmp_path))
    assert values_of(tmp_path, 1) == ONE_VALUE
    assert last["epsilon"] == by_hand((1.0, 0.1, 3), (0.5**0.5, 0.1, 1))


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_a_job_that_is_held_up_after_its_last_check_spoils_no_marker(
    tmp_path, monkeypatch, s3, in_a_bucket
):
    out, taken = s3.new_folder() if in_a_bucket else tmp_path, []

    def take_over():
        if not taken:
            taken.append(None)
            taken.append(launch(gaussian(), 100, 1, out, take_over=True).state())

    before_the_marker(monkeypatch, 1, take_over)
    with pytest.raises(RuntimeError, match="taken"):
        launch(gaussian(), 100, 1, out)
    assert load_run(out).state() == taken[1]


def test_a_take_over_keeps_room_in_the_budget_for_the_other_jobs_round(tmp_path):
    launch(gaussian(), 10, 1, tmp_path)  # Rounds 2 to 4 take epsilon to 6.6, 8.4 and 10.0.
    assert launch(gaussian(), 10, 9, tmp_path, max_epsilon=9, take_over=True).rounds == 2
    assert launch(gaussian(), 10, 9, tmp_path, max_epsilon=9).rounds == 3


def test_a_users_copy_of_a_checkpoint_is_no_attempt(tmp_path):
    launch(gaussian(), 100, 1, tmp_path)
    (tmp_path / "checkpoints/000001-copy.npz").write_bytes(b"mine")
    assert spent(launch(gaussian(), 100, 2, tmp_path))["rounds_counted"] == 2
    assert (tmp_path / "checkpoints/000001-copy.npz").exists()
