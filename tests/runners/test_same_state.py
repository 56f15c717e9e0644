"""One package gives one state on every runner."""

import numpy as np
import pytest

from beam_pipelines import DataOptions, evaluate, partition, predict, run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tests.runs import stateful
from tfbackend import errors
from tfbackend.beam_pipelines.partition import prepare_store
from tfbackend.data.store import ClientStore

on_each_runner = pytest.mark.parametrize("runner", ["embedded", "processes", "prism", "flink"])


@pytest.fixture
def launch(tmp_path, options):
    """Runs three rounds from a store, so that the only job is the rounds'."""

    def launch(runner, program, clients, rounds=3, **arguments):
        store = prepare_store(clients, tmp_path / "store", package(program).client_type)
        chosen = INLINE if runner == "inline" else options
        out = tmp_path / runner
        return run_rounds(
            package(program), store, rounds, out, pipeline_options=chosen, **arguments
        )

    return launch


@on_each_runner
def test_fed_avg_with_sampling_and_a_tree_of_merges(launch, runner):
    arguments = {"seed": 1, "clients_per_round": 18, "shards": 18}
    expected = launch("inline", programs.fed_adam, programs.examples(24), **arguments)
    actual = launch(runner, programs.fed_adam, programs.examples(24), **arguments)
    programs.assert_same(actual.state(), expected.state())
    assert [line["clients"] for line in programs.log(actual.path)] == [18] * 3


@on_each_runner
def test_two_stages(launch, runner):
    sums = np.array([sum(values) for values in programs.numbers().values()])
    run = launch(runner, programs.squared_deviations, programs.numbers(), rounds=1)
    programs.assert_same(run.output(), [sums.mean(), np.square(sums - sums.mean()).sum()])


@pytest.mark.parametrize("runner", ["processes", "flink"])
def test_state_at_the_clients(launch, runner):
    clients, arguments = programs.numbers(9), {"seed": 1, "clients_per_round": 4, "shards": 3}
    run = launch(runner, stateful.diary, clients, rounds=6, **arguments)
    assert stateful.held_by(run) == stateful.simulate([clients] * 6, 4)


@on_each_runner
def test_secure_sums_are_exact_or_fail(launch, runner, tmp_path):
    """Seed 9 draws the clients that fit in round 1, and in round 2 one that does not."""
    clients = programs.secure_clients() | {"d": {"bounded": 256, "modular": 0, "wide": 0}}
    with pytest.raises(errors.RunError, match=r"^Round 2 failed\. The work of client 'd' failed"):
        launch(runner, programs.secure_sums, clients, seed=9, clients_per_round=3)
    [line] = programs.log(tmp_path / runner)
    assert line["output"] == {"bounded": 765, "modular": 2, "wide": 6}


@pytest.mark.parametrize("runner", ["flink"])
def test_the_longest_job_that_is_made_for_a_job_server_and_then_another(launch, runner):
    run = launch(runner, programs.running_total, {"a": [1]}, 31, rounds_per_job=1000)
    assert run.state() == 2**31 - 1


@pytest.mark.parametrize("runner", ["prism"])  # test_cluster.py has Flink.
def test_partition(tmp_path, options, runner):
    for part in range(3):
        rows = "".join(f"u{row % 7},{100 * part + row}\n" for row in range(50))
        (tmp_path / f"part-{part}.csv").write_text("user,n\n" + rows)
    stores = [
        ClientStore.open(
            partition(
                tmp_path / "part-*.csv",
                tmp_path / name,
                DataOptions(client_column="user"),
                pipeline_options=chosen,
            )
        )
        for name, chosen in {"inline": INLINE, runner: options}.items()
    ]
    assert (len(stores[1]), stores[1].num_rows) == (7, 150)
    assert stores[1].fingerprint == stores[0].fingerprint


@pytest.mark.parametrize("runner", ["processes", "prism", "flink"])
def test_predict(launch, tmp_path, options):
    run = launch("inline", programs.fed_adam, programs.examples(3), rounds=1)
    x = np.random.default_rng(0).integers(-99, 99, (40_000, 2))
    np.savetxt(tmp_path / "new.csv", x, "%d", ",", header="a,b", comments="")
    out = tmp_path / "out.csv"
    predict(run, tmp_path / "new.csv", out, columns="a+b", pipeline_options=options)
    kernel, bias = run.state()["global_model_weights"]["trainable"]
    expected = np.column_stack([x, x @ kernel + bias])
    np.testing.assert_allclose(np.loadtxt(out, delimiter=",", skiprows=1), expected, atol=1e-4)


@on_each_runner
def test_evaluate(launch, tmp_path, options):
    run = launch("inline", programs.fed_adam, programs.examples(24), rounds=1)
    files = {name: tmp_path / f"{name}.csv" for name in ("expected", "actual")}
    expected = evaluate(run, tmp_path / "store", per_client=files["expected"])
    arguments = {"pipeline_options": options, "shards": 18}
    actual = evaluate(run, tmp_path / "store", per_client=files["actual"], **arguments)
    assert actual.metrics == pytest.approx(expected.metrics, rel=1e-5)
    figures = [np.genfromtxt(file, delimiter=",", skip_header=1)[:, 1:] for file in files.values()]
    assert len(figures[0]) == 24
    np.testing.assert_allclose(*figures, rtol=1e-5)
