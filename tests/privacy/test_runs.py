"""The epsilon, cohorts and budget of runs, against dp-accounting called by hand."""

import itertools
import json
import pathlib
import shutil
import stat

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import mapreduce
import tfbackend as tff
from beam_pipelines import load_run, run_rounds
from tests.privacy.programs import (
    DP,
    FLOAT,
    SPEC,
    add,
    by_hand,
    gaussian,
    launch,
    local,
    process,
    spent,
    tree,
    tree_by_hand,
)
from tests.rounds import programs
from tests.runs import test_same_program as released
from tfbackend.data.store import ClientStore
from tfbackend.rounds import cohorts
from tfbackend.tools import main

RELEASED = pathlib.Path(released.__file__).with_name("released")


def damage(out, number):
    next(out.glob(f"checkpoints/{number:06d}*")).write_bytes(b"damaged")


def test_cohorts_are_poisson_and_epsilon_goes_on_through_a_resume(tmp_path):
    launch(gaussian(1.0, 100), 1000, 15, tmp_path)
    records = launch(gaussian(1.0, 100), 1000, 40, tmp_path, clients_per_round=100).records
    last = records[-1]["privacy"]
    assert last["epsilon"] == by_hand((1.0, 0.1, 40))
    assert (last["delta"], last["sampling"], last["leaks"]) == (1e-5, "poisson", [])
    assert np.all(np.diff([record["privacy"]["epsilon"] for record in records]) > 0)
    sizes = np.array([record["clients"] for record in records])
    assert abs(sizes.mean() - 100) < 9  # Six standard errors.
    assert 3 < sizes.std() < 16


def test_a_seed_fixes_the_cohorts_but_not_the_noise_and_claims_no_gain(tmp_path):
    first, second = (launch(gaussian(), 100, 3, tmp_path / name, seed=1) for name in "ab")
    assert (spent(first)["epsilon"], spent(first)["sampling"]) == (by_hand((1.0, 1, 3)), "none")
    assert [r["clients"] for r in first.records] == [r["clients"] for r in second.records]
    assert first.state(1)["model"] != second.state(1)["model"]


def test_undone_rounds_count_and_each_round_at_its_own_probability(tmp_path):
    launch(gaussian(), 20, 3, tmp_path)
    for _ in range(2):
        damage(tmp_path, 3)
        launch(gaussian(), 20, 3, tmp_path)
    damage(tmp_path, 3)
    last = spent(launch(gaussian(), 100, 4, tmp_path, new_data=True, delta=1e-6))
    assert last["rounds_counted"] == 7
    assert last["epsilon"] == by_hand((1.0, 0.5, 5), (1.0, 0.1, 2), delta=1e-6)


@pytest.mark.parametrize("options", [programs.INLINE, None], ids=["inline", "embedded"])
def test_a_round_whose_cohort_is_empty_still_adds_noise(tmp_path, options):
    run = launch(gaussian(1.0, 1), 100, 6, tmp_path, seed=0, pipeline_options=options)
    empty = next(record["round"] for record in run.records if record["clients"] == 0)
    assert 0 < abs(run.state(empty)["model"] - run.state(empty - 1)["model"]) < 13


def test_a_cohort_size_that_contradicts_the_aggregator_is_refused(tmp_path):
    with pytest.raises(ValueError, match="is 4, but the private aggregator divides its sum by 10"):
        launch(gaussian(), 20, 1, tmp_path / "run", clients_per_round=4)
    with pytest.raises(ValueError, match="set up for 10 clients a round, but the data has 4"):
        launch(gaussian(), 4, 1, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_new_folder_is_its_owners_and_one_that_was_made_stays_as_it_is(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o750)
    for name, mode in (("below/new", 0o700), ("shared", 0o750)):
        launch(gaussian(), 10, 1, tmp_path / name)
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == mode


class TestNoEpsilon:
    @pytest.mark.parametrize(
        ("program", "delta", "epsilon"),
        [
            (programs.noisy_total, None, "unknown"),
            (programs.running_total, 1e-5, "unknown"),
            (programs.running_total, None, None),
        ],
    )
    def test_without_the_librarys_noise(self, tmp_path, program, delta, epsilon):
        arguments = {"delta": delta, "pipeline_options": programs.INLINE}
        run = run_rounds(programs.package(program), programs.numbers(), 1, tmp_path, **arguments)
        assert run.records[0].get("privacy", {}).get("epsilon") == epsilon

    def test_with_a_leak_which_is_named_and_refuses_a_budget(self, tmp_path, caplog):
        factory = tff.aggregators.UnweightedMeanFactory(DP.gaussian_fixed(1.0, 10, 1.0))
        package = mapreduce.Package.from_process(process(factory.create(FLOAT)))
        with pytest.raises(ValueError, match=r"no epsilon holds: the state \(model\) depends on"):
            launch(package, 10, 1, tmp_path, max_epsilon=5)
        last = spent(launch(package, 10, 1, tmp_path))
        assert last["epsilon"] == "unknown"
        assert last["leaks"][0] in caplog.text and last["leaks"][0] in last["not_private"]

    def test_if_an_accumulator_could_make_a_client_fail(self, tmp_path):
        mean = DP.gaussian_fixed(1.0, 10, 1.0).create(FLOAT)

        def step(state, values):
            out = mean.next(state.aggregator, values)
            return (
                out.result,
                out.state,
                tff.federated_aggregate(values, 0.0, add, add, local(lambda x: x)),
            )

        for name, program in (("own", process(mean, step)), ("plain", gaussian())):
            last = spent(launch(program, 10, 1, tmp_path / name, max_failed_fraction=0.5))
            assert (last["epsilon"] == "unknown") == (name == "own")

    def test_once_clients_may_have_failed_between_stages(self, tmp_path):
        mean = DP.gaussian_fixed(1.0, 10, 1.0).create(FLOAT)

        def step(state, values):
            centre = tff.federated_broadcast(mean.next(state.aggregator, values).result)
            out = mean.next(state.aggregator, tff.federated_map(add, (values, centre)))
            return out.result, out.state, ()

        package = mapreduce.Package.from_process(process(mean, step))
        assert spent(launch(package, 20, 1, tmp_path))["epsilon"] == by_hand((0.5**0.5, 0.5, 1))
        launch(package, 20, 2, tmp_path, max_failed_fraction=0.5)
        assert "--max_failed_fraction" in spent(launch(package, 20, 3, tmp_path))["leaks"][0]


class TestWarmStarts:
    def test_a_run_inherits_from_each_ancestor_even_once_they_are_gone(self, tmp_path):
        launch(gaussian(), 20, 3, tmp_path / "a")
        (tmp_path / "a/rounds/000003.json").unlink()  # As after a kill. The checkpoint was seen.
        launch(gaussian(2.0), 50, 0, tmp_path / "b", initial_state=tmp_path / "a")
        launch(gaussian(2.0), 50, 2, tmp_path / "c", initial_state=tmp_path / "b", seed=1)
        launch(gaussian(), 100, 1, tmp_path / "d", initial_state=tmp_path / "c")
        for name in "abc":
            shutil.rmtree(tmp_path / name)
        last = spent(launch(gaussian(), 100, 2, tmp_path / "d"))
        assert last["epsilon"] == by_hand((1.0, 0.5, 3), (2.0, 1, 2), (1.0, 0.1, 2))
        assert last["rounds_counted"] == 7

    def test_a_parent_with_no_noise_leaves_no_epsilon_unless_it_is_public(self, tmp_path, caplog):
        def plain(state, values):
            return tff.federated_sum(values), state.aggregator, ()

        private, unused = gaussian(), DP.gaussian_fixed(1.0, 10, 1.0).create(FLOAT)
        parent = launch(process(unused, plain), 20, 1, tmp_path / "a").path
        last = spent(launch(private, 20, 1, tmp_path / "b", initial_state=parent))
        assert last["epsilon"] == "unknown" and "--initial_state" in last["leaks"][0]
        with pytest.raises(ValueError, match="--max_epsilon cannot be kept"):
            launch(private, 20, 1, tmp_path / "c", initial_state=parent, max_epsilon=9)
        public = {"initial_state": parent, "public_initial_state": True}
        last = spent(launch(private, 20, 1, tmp_path / "c", **public))
        assert last["epsilon"] == by_hand((1.0, 0.5, 1))
        assert "it is this run's data too" in caplog.text
        child = launch(private, 20, 0, tmp_path / "d", initial_state=tmp_path / "c")
        assert child.privacy == last
        assert "the initial state, which was declared public" in last["not_private"]


class TestBudgets:
    @pytest.mark.parametrize(
        ("build", "options"), [(gaussian, {}), (gaussian, {"seeded": True}), (tree, {"tree": True})]
    )
    def test_the_noise_for_an_epsilon_lasts_just_its_rounds(self, tmp_path, build, options):
        sizes = {"rounds": 11, "clients_per_round": 10, "population": 25}
        noise = tff.aggregators.noise_for_epsilon(3.0, **sizes, **options)
        seed = 1 if options else None
        run = launch(build(noise), 25, 10**9, tmp_path, seed=seed, max_epsilon=3.0)
        assert (run.rounds, run.status) == (11, "finished")
        assert 2.95 < spent(run)["epsilon"] <= 3

    def test_the_command_stops_cleanly_and_goes_on_with_a_larger_budget(self, tmp_path, capsys):
        gaussian().save(tmp_path / "package")
        first = launch(gaussian(), 10, 1, tmp_path / "parent")

        def rounds_within(budget):
            command = ["run", f"{tmp_path}/package", "--data", f"{first.path}/data", "--json"]
            flags = ["--rounds=50", f"--max_epsilon={budget}", f"--initial_state={first.path}"]
            assert main.main([*command, *flags, f"--out={tmp_path}/run", "--runner=inline"]) == 0
            printed = capsys.readouterr()
            result = json.loads(printed.out)
            assert (result["status"], result["target_rounds"]) == ("finished", result["rounds"])
            assert f"past --max_epsilon {budget}" in printed.err
            return result["rounds"]

        # With the parent's round, 1 to 4 rounds spend 6.6, 8.4, 10.0 and 11.5.
        assert [rounds_within(budget) for budget in (5, 9, 9, 7, 11)] == [0, 2, 2, 2, 3]

    def test_each_command_counts_a_round_that_was_undone_and_never_replaced(self, tmp_path, capsys):
        launch(gaussian(), 10, 9, tmp_path / "run", max_epsilon=9)
        damage(tmp_path / "run", 3)
        assert launch(gaussian(), 10, 9, tmp_path / "run", max_epsilon=9).rounds == 2
        for command in (["describe"], ["export", f"--out={tmp_path}/export"]):
            assert main.main([*command, f"{tmp_path}/run"]) == 0
            assert "8.385 at delta 1e-05" in capsys.readouterr().out
        assert main.main(["report", f"{tmp_path}/run"]) == 0
        assert "<strong>8.385</strong>" in (tmp_path / "run/report.html").read_text()

    def test_one_that_cannot_be_kept_is_refused(self, tmp_path):
        plain = programs.package(programs.running_total)
        with pytest.raises(ValueError, match="none of the library's privacy noise"):
            run_rounds(plain, programs.numbers(), 1, tmp_path, max_epsilon=1)
        for budget in (0, float("nan"), "8"):
            with pytest.raises(ValueError, match="must be above 0"):
                launch(gaussian(), 10, 1, tmp_path, max_epsilon=budget)


class TestTrees:
    def cohorts_of(self, run, store, rounds):
        settings = run.settings
        sampling = cohorts.Sampling(
            10, settings.seed, is_cyclic=True, populations=settings.populations
        )
        store = ClientStore.open(f"{run.path}/{store}")
        drawn = [store.client_ids(sampling.draw(store, number)) for number in rounds]
        assert list(map(len, drawn)) == [run.records[n - 1]["clients"] for n in rounds]
        return drawn

    def test_each_client_comes_once_in_a_turn_whoever_else_is_there(self, tmp_path):
        launch(tree(), 80, 3, tmp_path, seed=1)
        run = launch(tree(), 80, 16, tmp_path, seed=1)
        drawn = self.cohorts_of(run, "data", range(1, 17))
        assert sorted(itertools.chain(*drawn[:8])) == sorted(f"c{n}" for n in range(80))
        assert drawn[8:] == drawn[:8]
        assert spent(run)["sampling"] == "cyclic"
        epsilons = [record["privacy"]["epsilon"] for record in run.records]
        assert epsilons[:8] == [tree_by_hand(1.0, steps) for steps in range(1, 9)]
        assert epsilons[15] == tree_by_hand(12**-0.5, 1)  # Twice at four levels, and 2 squared.

    def test_turns_go_on_through_new_data_and_an_undone_round_counts(self, tmp_path):
        before = self.cohorts_of(launch(tree(), 40, 2, tmp_path), "data", [1, 2])
        run = launch(tree(), 80, 6, tmp_path, new_data=True)
        seen = list(itertools.chain(*before, *self.cohorts_of(run, "data-2", range(3, 7))))
        assert len(seen) == len(set(seen)) and set(seen) >= {f"c{n}" for n in range(40)}
        assert spent(run)["epsilon"] == tree_by_hand(1.0, 6)
        damage(tmp_path, 6)  # Its two nodes get noise again.
        assert spent(launch(tree(), 80, 6, tmp_path))["epsilon"] == tree_by_hand(5**-0.5, 1)

    def test_restarts_are_accounted(self, tmp_path):
        factory = DP.tree_adaptive(0.5, 10, SPEC, restart_warmup=2, restart_frequency=3)
        run = launch(process(factory.create(FLOAT)), 80, 8, tmp_path, pipeline_options=None)
        assert spent(run)["epsilon"] == tree_by_hand(0.5, [2, 3, 3])

    def test_neither_an_export_nor_a_warm_start_has_the_trees_noise(self, tmp_path):
        run = launch(tree(), 80, 3, tmp_path / "run")
        model, rounds, noise = programs.tensors(run.state())
        assert (rounds, noise.shape) == (3, (2, 1))
        assert noise.dtype == np.float64
        mapreduce.export_saved_model(run, tmp_path / "export")
        exported = tf.saved_model.load(tmp_path / "export").signatures["state"]()
        assert sorted(np.concatenate([np.ravel(x) for x in exported.values()])) == sorted(
            [model, 0]
        )
        child = launch(tree(), 80, 3, tmp_path / "child", initial_state=run.path)
        assert [np.ravel(x).tolist() for x in programs.tensors(child.state(0))] == [
            [model],
            [0],
            [],
        ]
        assert spent(child)["epsilon"] == tree_by_hand(0.5, 1)


class TestStoredRuns:
    def test_one_of_the_first_release_resumes_with_its_short_tails_in_delta(self, tmp_path):
        """It has two rounds of this program, by the release of commit 3b6cb94."""
        out = shutil.copytree(RELEASED / "private-v1", tmp_path / "run")

        def program(noise=1.0, clip=1.0):
            return released.fed_avg(aggregator=DP.gaussian_fixed(noise, 2, clip))

        for other in (program(noise=2.0), program(clip=1e-3)):
            with pytest.raises(ValueError, match="another result"):
                released.launch(other, 3, out)
        last = spent(released.launch(program(), 3, out))
        assert last["epsilon"] == by_hand((1.0, 1, 3))
        assert last["delta"] == pytest.approx(1e-5 + 3 * stats.norm.sf(5.68 - 1))
        load_run(out).package.save(tmp_path / "saved")
        assert mapreduce.Package.load(tmp_path / "saved").privacy.has_short_tails

    def test_one_of_version_3_keeps_its_turns_its_tree_and_what_it_inherited(self, tmp_path):
        """It has three rounds of `tree()` over 80 clients, after one round of another such run."""
        out = shutil.copytree(RELEASED / "tree-v3", tmp_path / "run")
        stored = load_run(out)
        TestTrees().cohorts_of(stored, "data", [1, 2, 3])
        run = launch(stored.package, 80, 4, out, seed=1)
        assert programs.tensors(run.state())[1] == 4
        assert spent(run)["epsilon"] == tree_by_hand(0.5, 1)
