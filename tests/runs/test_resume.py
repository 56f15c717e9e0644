"""Runs that lose nothing: restarts, crashes, damage, and launches that do not belong."""

import contextlib
import errno
import json
import pathlib
import shutil
import subprocess
import sys

import keras
import pytest

from beam_pipelines import load_run, run_rounds
from tests.learning import small_models
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend import errors, storage
from tfbackend.beam_pipelines import partition
from tfbackend.runs import settings
from tfbackend.runs.lease import Holder

RELEASED = pathlib.Path(__file__).with_name("released")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    out = tmp_path_factory.mktemp("store")
    return partition.prepare_store(programs.numbers(), out, programs.NUMBERS.member)


@pytest.fixture(scope="module")
def launch(store):
    def launch(out, rounds=3, program=programs.running_total, data=store, **arguments):
        defaults = {"seed": 1, "clients_per_round": 3, "pipeline_options": INLINE}
        return run_rounds(package(program), data, rounds, out, **(defaults | arguments))

    return launch


@pytest.fixture(scope="module")
def whole(launch, tmp_path_factory):
    """Three rounds that nothing disturbed."""
    return launch(tmp_path_factory.mktemp("whole"))


def assert_equal_to(whole, out):
    assert programs.log(out) == programs.log(whole.path)
    assert load_run(out).state() == whole.state()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_three_rounds_and_three_more_equal_six_with_server_adam(launch, tmp_path):
    arguments = {"program": programs.fed_adam, "data": programs.examples()}
    six = launch(tmp_path / "six", 6, **arguments)
    launch(tmp_path / "split", 3, **arguments)
    resumed = launch(tmp_path / "split", 6, **arguments)
    assert programs.log(resumed.path) == programs.log(six.path)
    small_models.assert_identical(programs.tensors(resumed.state()), programs.tensors(six.state()))


def test_a_finished_run_has_nothing_to_do(launch, tmp_path):
    launch(tmp_path)
    before = snapshot(tmp_path)
    assert launch(tmp_path, rounds=2, on_round=pytest.fail).rounds == 3
    assert snapshot(tmp_path) == before


def killed_at_each_write(launch, tmp_path, monkeypatch, is_torn):
    """Copies of a run's folder from before each write, as a kill would leave it."""
    live, copies = tmp_path / "live", []
    open_write = storage.open_write

    @contextlib.contextmanager
    def copying(path, durable=False):
        copy = tmp_path / f"killed-{len(copies)}"
        copies.append(copy)
        for _ in range(10):  # The driver may delete a temporary file meanwhile.
            with contextlib.suppress(shutil.Error):
                if live.exists():
                    shutil.copytree(live, copy, dirs_exist_ok=True)
                break
        with open_write(path, durable) as stream:
            yield stream
        if is_torn and live in pathlib.Path(path).parents:
            data, target = (
                pathlib.Path(path).read_bytes(),
                copy / pathlib.Path(path).relative_to(live),
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data[: len(data) // 2])

    with monkeypatch.context() as patch:
        patch.setattr(storage, "open_write", copying)
        launch(live)
    assert len(copies) > 3 * 3
    monkeypatch.setattr(Holder, "is_known_dead", lambda holder: True)
    return copies


@pytest.mark.parametrize("is_torn", [False, True], ids=["lost", "torn"])
def test_a_kill_at_each_write_in_turn_loses_no_round(launch, whole, tmp_path, monkeypatch, is_torn):
    for copy in killed_at_each_write(launch, tmp_path, monkeypatch, is_torn):
        markers = [path.read_bytes() for path in copy.glob("rounds/*.json")]
        committed = max(sum(marker.endswith(b"\n") for marker in markers) - 1, 0)
        redone = []
        launch(copy, on_round=redone.append)
        assert [record["round"] for record in redone] == [1, 2, 3][committed:]
        assert_equal_to(whole, copy)


@pytest.mark.parametrize("options", [INLINE, None], ids=["inline", "embedded"])
def test_a_full_disk_is_reported_and_the_run_goes_on(launch, whole, tmp_path, monkeypatch, options):
    open_write, is_full = storage.open_write, False

    @contextlib.contextmanager
    def filling(path, durable=False):
        nonlocal is_full
        is_full = is_full or "outputs/000002" in path
        with open_write(path, durable) as stream:
            if is_full:
                raise OSError(errno.ENOSPC, "No space left on device")
            yield stream

    with monkeypatch.context() as patch:
        patch.setattr(storage, "open_write", filling)
        message = (
            r"Round 2 failed\. No space left on device: .*000002.* Free some space\.\n.*round 1"
        )
        with pytest.raises(errors.RunError, match=message):
            launch(tmp_path, pipeline_options=options)
        with pytest.raises(errors.RunError, match="No space left"):
            launch(tmp_path, pipeline_options=options)
    assert load_run(tmp_path).rounds == 1
    launch(tmp_path)
    assert_equal_to(whole, tmp_path)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("folder", ["checkpoints", "outputs", "rounds"])
@pytest.mark.parametrize("spoil", [flip_a_bit, lambda path: path.write_bytes(b"")])
def test_damage_to_the_newest_round_is_reported_and_it_is_redone(
    launch, whole, tmp_path, caplog, folder, spoil
):
    shutil.copytree(whole.path, tmp_path, dirs_exist_ok=True)
    [path] = tmp_path.glob(f"{folder}/000003*")
    spoil(path)
    launch(tmp_path)
    assert f"{path} is damaged" in caplog.text
    assert "Going on from round 2" in caplog.text
    assert_equal_to(whole, tmp_path)


def test_reading_a_damaged_checkpoint_says_what_to_do(whole, tmp_path):
    shutil.copytree(whole.path, tmp_path, dirs_exist_ok=True)
    flip_a_bit(next(tmp_path.glob("checkpoints/000003*")))
    with pytest.raises(errors.InputError, match=r"is damaged.*goes on from the last good round"):
        load_run(tmp_path).state()
    assert load_run(tmp_path).state(2) == whole.state(2)
    with pytest.raises(errors.InputError, match=r"no round 4: .* has rounds 1 to 3"):
        whole.output(4)


def test_damage_to_an_old_marker_or_to_the_log_costs_no_round(launch, whole, tmp_path):
    shutil.copytree(whole.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "metrics.jsonl").write_text('{"round": 1, "cli')
    launch(tmp_path, on_round=pytest.fail)
    flip_a_bit(tmp_path / "rounds" / "000001.json")
    launch(tmp_path, on_round=pytest.fail)
    assert_equal_to(whole, tmp_path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"program": programs.noisy_total}, "another program"),
        ({"seed": 2}, "--seed 1, and this launch has --seed 2"),
        ({"seed": None}, "--seed 1, and this launch has no --seed"),
        ({"clients_per_round": 4}, "--clients_per_round 3, and this launch has"),
        ({"data": programs.numbers() | {"c00": [9]}}, "other data"),
        ({"initial_state": "other"}, "no --initial_state"),
    ],
)
def test_another_program_seed_or_data_is_refused(launch, whole, change, reason):
    before = snapshot(pathlib.Path(whole.path))
    with pytest.raises(errors.InputError, match=f"Cannot resume .* started with {reason}"):
        launch(whole.path, rounds=4, **change)
    assert snapshot(pathlib.Path(whole.path)) == before


def test_a_second_run_into_a_folder_in_use_is_refused(launch, whole, tmp_path):
    def intrude(record):
        with pytest.raises(errors.InputError, match="is in use by process"):
            launch(tmp_path)

    launch(tmp_path, on_round=intrude)
    assert_equal_to(whole, tmp_path)


def test_a_launch_that_is_taken_over_stops(launch, tmp_path):
    def take_over(record):
        if record["round"] == 1:
            launch(tmp_path, rounds=1, take_over=True)

    with pytest.raises(errors.RunError, match=r"taken (it|the run) over"):
        launch(tmp_path, rounds=100_000, program=programs.running_total, on_round=take_over)
    run = launch(tmp_path, rounds=load_run(tmp_path).rounds + 1)
    assert [line["round"] for line in programs.log(tmp_path)] == list(range(1, run.rounds + 1))


def test_the_same_unseeded_keras_program_resumes_with_the_stored_weights(tmp_path):
    def model_fn():
        return small_models.wrap(keras.Sequential([keras.Input([2]), keras.layers.Dense(1)]))

    def launch(rounds):
        process = small_models.fed_avg(model_fn)
        return run_rounds(process, programs.examples(), rounds, tmp_path, pipeline_options=INLINE)

    first = programs.tensors(launch(1).state())[:2]
    expected = small_models.linear_fed_avg(list(programs.examples().values()), start=first)
    small_models.assert_close(programs.tensors(launch(2).state())[:2], expected)


def test_a_run_with_no_round_yet_starts_again_with_other_arguments(launch, whole, tmp_path):
    with pytest.raises(errors.RunError):
        launch(tmp_path, data={name: [-1] for name in "abc"}, seed=5)
    launch(tmp_path)
    assert_equal_to(whole, tmp_path)


@pytest.mark.parametrize("options", [INLINE, None], ids=["inline", "embedded"])
def test_an_interrupt_stops_the_job_and_frees_the_run(launch, tmp_path, options):
    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        launch(tmp_path, 100_000, on_round=interrupt, pipeline_options=options, rounds_per_job=5)
    assert len(programs.log(tmp_path)) == load_run(tmp_path).rounds > 0
    assert not (tmp_path / "leases").exists()


def test_initial_state_takes_the_whole_state_where_it_fits(launch, whole, tmp_path):
    run = launch(tmp_path, rounds=1, initial_state=whole.path)
    assert run.state(0) == whole.state()
    assert run.state(1) == 2 * whole.state() + run.output(1)["total"]
    assert launch(tmp_path, rounds=2, initial_state=whole.path).state(0) == whole.state()


def test_initial_state_takes_the_model_where_only_that_fits(launch, whole, tmp_path):
    adam = launch(tmp_path / "adam", 1, programs.fed_adam, programs.examples())
    arguments = {"program": programs.fed_sgd_with_momentum, "data": programs.examples()}
    start = launch(tmp_path / "sgd", 1, initial_state=adam.path, **arguments).state(0)
    fresh = programs.tensors(programs.fed_sgd_with_momentum().initialize())
    programs.assert_same(start, programs.tensors(adam.state())[:2] + fresh[2:])
    with pytest.raises(errors.InputError, match="cannot start this run: it is int64"):
        launch(tmp_path / "other", 1, initial_state=whole.path, **arguments)


def test_checkpoints_are_thinned_and_the_outputs_stay(launch, tmp_path):
    launch(tmp_path, rounds=4)
    run = launch(tmp_path, rounds=10, keep_checkpoints=2, keep_every=3)
    assert run.checkpointed_rounds == [0, 3, 6, 9, 10]
    assert run.state(10) == 2 * run.state(9) + run.output(10)["total"]
    assert run.output(1)["total"] == run.records[0]["output"]["total"]
    with pytest.raises(errors.InputError, match=r"round 7 is no longer .* that of round 6"):
        run.state(7)


@pytest.mark.parametrize("options", [INLINE, None], ids=["inline", "embedded"])
@pytest.mark.slow
def test_a_run_works_in_a_bucket_that_has_no_rename(launch, whole, options, s3):
    out, arguments = s3.new_folder(), {"data": programs.numbers(), "pipeline_options": options}
    launch(out, rounds=2, **arguments)
    newest = storage.list_names(f"{out}/checkpoints")[-1]
    storage.write_bytes(f"{out}/checkpoints/{newest}", b"damaged")
    assert launch(out, keep_checkpoints=1, **arguments).checkpointed_rounds == [0, 3]
    assert_equal_to(whole, out)
    assert not {"leases", "scratch"} & set(storage.list_names(out))


def test_a_newer_format_is_refused(launch, whole, tmp_path):
    shutil.copytree(whole.path, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "run.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"version": settings.FORMAT.version + 1})
    )
    for attempt in (load_run, launch):
        with pytest.raises(errors.InputError, match=r"format version 4.*Upgrade"):
            attempt(tmp_path)


def test_reading_a_run_and_its_store_loads_neither_tensorflow_nor_beam():
    script = (
        "import sys; from beam_pipelines import load_run; from tfbackend.tools import main;"
        "run = load_run(sys.argv[1]); main.main(['describe', run.path + '/data']);"
        "print(run.state(), run.output()['total'], {'tensorflow', 'apache_beam'} & {*sys.modules})"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, RELEASED / "run-v1"], text=True
    )
    assert printed.splitlines()[-1] == "30 10 set()"


def test_the_run_of_each_released_format_opens_and_resumes(tmp_path):
    """Each was written by its release: two rounds of `running_total` over `numbers(3)`."""
    released = sorted(RELEASED.glob("run-v*"))
    assert released[-1].name == f"run-v{settings.FORMAT.version}"
    for source in released:
        out = shutil.copytree(source, tmp_path / source.name)
        run = load_run(out)
        assert [run.state(number) for number in range(3)] == [0, 10, 30]
        assert run.output(2)["total"] == 10
        resumed = run_rounds(run.package, out / "data", 3, out, seed=1, pipeline_options=INLINE)
        assert resumed.state() == 70
