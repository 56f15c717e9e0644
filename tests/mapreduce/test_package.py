import hashlib
import json
import os
import pathlib
import shutil
import subprocess
from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf

import mapreduce
import tfbackend as tff
from tests import processes
from tests.learning import small_models
from tests.mapreduce import programs
from tests.mapreduce.programs import local, run_package
from tests.source_lines import next_line
from tfbackend import errors, storage
from tfbackend.language.intrinsics import at_clients, at_server
from tfbackend.mapreduce import package_files

Package = mapreduce.Package
ROOT = pathlib.Path(__file__).parents[2]
RELEASED = pathlib.Path(__file__).parent / "released"


def reloaded(program, path, config=None):
    Package.from_process(program, config).save(path)
    return Package.load(path)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in storage.file_sizes(folder)}


def python(script, *args, **environment):
    result = subprocess.run(
        processes.fresh_python(script, *args),
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def spread():
    return Package.from_process(programs.spread())


@pytest.fixture
def saved(spread, tmp_path):
    spread.save(tmp_path / "package")
    return tmp_path / "package"


class TestWhatRuns:
    def test_a_broadcast_mean_runs_in_two_stages(self, saved):
        package = Package.load(saved)
        assert len(package.staged.stages) == 2
        assert run_package(package, [1.0, 2.0, 3.0]) == (2, {"mean": 2, "squares": 2})

    def test_a_random_client_value_is_the_same_in_a_later_stage(self, tmp_path):
        @tff.federated_computation(at_clients(np.int64))
        def twice(values):
            draw = local(lambda: tf.random.uniform([], 0, 2**40, tf.int64))
            drawn = tff.federated_eval(draw, tff.CLIENTS)
            first = tff.federated_sum(drawn)
            gap = local(lambda own, total: 3 * own - total)
            gaps = tff.federated_map(gap, (drawn, tff.federated_broadcast(first)))
            return tff.federated_zip((first, tff.federated_sum(gaps)))

        _, (total, gaps) = run_package(reloaded(twice, tmp_path), [0, 0, 0])
        assert total > 0 and gaps == 0

    def test_select_packages(self, tmp_path):
        table_type = tff.TensorType(np.int32, [3])

        @tff.federated_computation(at_server(table_type), at_clients((np.int32, [2])))
        def pick(table, keys):
            at_key = local(lambda table, key: table[key], table_type, np.int32)
            picked = tff.federated_select(keys, tff.federated_value(2, tff.SERVER), table, at_key)
            return table, tff.federated_sum(tff.sequence_sum(picked))

        package = reloaded(programs.process(np.array([1, 10, 100], np.int32), pick), tmp_path)
        assert run_package(package, [[0, 2], [1, 1]])[1] == 121

    def test_secure_sums_are_checked(self, tmp_path):
        package = reloaded(programs.process(0, programs.secure_round(np.uint8, 100)), tmp_path)
        assert run_package(package, [5, 4])[1] == {"bounded": 9, "modular": 2}
        with pytest.raises(errors.ClientError, match="must be from 0 to"):
            run_package(package, [5, 101])
        with pytest.raises(errors.RunError, match="does not fit in uint8"):
            run_package(package, [100, 100, 100])

    def test_fields_are_never_swapped(self, tmp_path):
        package = reloaded(programs.swapped_fields(), tmp_path)
        state, output = run_package(package, [[{"a": 1.0, "b": 10.0}]], {"a": 5.0, "b": 7.0})
        assert (state, output) == ({"b": 70, "a": 5}, {"z": 70, "y": 5})

    def test_a_round_may_return_only_its_state_or_several_outputs(self):
        only_state = programs.int_round(lambda state, values: tff.federated_sum(values))
        package = Package.from_process(programs.process(0, only_state))
        assert run_package(package, [1, 2]) == (3, ())
        several = programs.int_round(
            lambda s, x: OrderedDict(state=s, low=tff.federated_min(x), high=tff.federated_max(x))
        )
        package = Package.from_process(programs.process(5, several))
        assert run_package(package, [1, 2]) == (5, {"low": 1, "high": 2})

    def test_the_parts_of_a_learning_process_are_kept(self, tmp_path):
        private = tff.learning.dp_aggregator(noise_multiplier=1.5, clients_per_round=100)
        process = small_models.algorithms.build_unweighted_fed_avg(
            small_models.linear_keras, small_models.optimizers.build_sgdm(0.5), None, None, private
        )
        package = reloaded(process, tmp_path)
        state = process.initialize()
        weights = package.get_model_weights(state)
        small_models.assert_identical(
            weights["trainable"], (small_models.KERNEL, small_models.BIAS)
        )
        doubled = tf.nest.map_structure(lambda weight: 2 * weight, weights)
        changed = package.set_model_weights(state, doubled)
        small_models.assert_identical(package.get_model_weights(changed), doubled)
        hparams = package.get_hparams(state)
        assert hparams["client_work"]["learning_rate"] == 0.5
        hparams["client_work"]["learning_rate"] = 0.25
        assert package.get_hparams(package.set_hparams(state, hparams)) == hparams
        assert package.model_export.predict(weights, [[2.0, 4.0]]) == [[0.125]]
        assert package.model_export.keras_config == process.model_export.keras_config
        assert package.privacy == process.privacy

    @pytest.mark.parametrize("version", sorted(os.listdir(RELEASED)))
    def test_a_released_package_opens_and_runs(self, version):
        package = Package.load(RELEASED / version)
        assert run_package(package, [1.0, 2.0, 3.0], 10.0) == (12, {"mean": 2, "squares": 2})

    def test_this_format_version_has_a_released_package(self):
        assert (RELEASED / f"version_{package_files.FORMAT.version}").is_dir()


@pytest.mark.slow
def test_a_package_runs_in_a_clean_process_without_its_source_or_vocabulary(tmp_path):
    source, vocabulary = tmp_path / "source", tmp_path / "source" / "words.txt"
    source.mkdir()
    vocabulary.write_text("red\ngrün\nblue\n", "utf-8")
    shutil.copy(programs.__file__, source / "program.py")
    module = {"__name__": "program"}
    exec(compile((source / "program.py").read_text("utf-8"), source / "program.py", "exec"), module)
    for name, config in (("optimised", None), ("bypassed", programs.BYPASS)):
        Package.from_process(module["word_ids"](vocabulary), config).save(tmp_path / name)
        assert not any(os.fsencode(tmp_path) in data for data in contents(tmp_path / name).values())
    shutil.rmtree(source)
    script = """if True:
        import sys, beam_pipelines
        data = {"a": ["gr\\u00fcn", "red", "pink"], "b": ["red"]}
        for package in sys.argv[1:]:
            options = {"pipeline_options": ["--runner=inline"]}
            run = beam_pipelines.run_rounds(package, data, 1, package + "_run", **options)
            print(run.records[0]["output"])
    """
    printed = python(script, tmp_path / "optimised", tmp_path / "bypassed")
    assert printed.splitlines() == ["[[2, 1, 0, 1], [0, 1, 2, 1]]"] * 2


class TestRefusedPrograms:
    def over_clients(self, step):
        return tff.federated_computation(
            lambda x: tff.federated_sum(tff.federated_map(step, x)), at_clients(np.int32)
        )

    def test_py_function(self):
        lines = []

        @local(np.int32)
        def step(value):
            doubled = value * 2
            lines.append(next_line())
            result = tf.py_function(lambda x: x + 1, [doubled], tf.int32)
            return tf.reshape(result, [])

        with pytest.raises(ValueError, match=f"{lines[0]} calls back into Python"):
            Package.from_process(self.over_clients(step))

    def test_from_generator(self):
        lines = []

        @local(np.int32)
        def step(value):
            spec = tf.TensorSpec([], tf.int32)
            lines.append(next_line())
            numbers = tf.data.Dataset.from_generator(lambda: [1, 2], output_signature=spec)
            return numbers.reduce(value, lambda a, b: a + b)

        with pytest.raises(ValueError, match=f"{lines[0]} calls back into Python"):
            Package.from_process(self.over_clients(step))

    @pytest.mark.parametrize(
        ("program", "message"),
        [
            (3, "of type int"),
            (tff.federated_computation(lambda x: x), "declares no types"),
            (tff.federated_computation(lambda: 1), "takes nothing"),
            (programs.int_round(lambda s, x: (s, s)), "IterativeProcess"),
            (tff.federated_computation(lambda x: x, at_clients(np.int32)), "Aggregate that value"),
            (
                programs.process(0, tff.federated_computation(lambda s: s, at_server(np.int32))),
                "the state and then the clients' data",
            ),
        ],
    )
    def test_what_is_no_round_is_refused_with_what_to_change(self, program, message):
        with pytest.raises(TypeError, match=message):
            Package.from_process(program)

    def test_a_state_past_the_limit_is_refused_before_it_is_made(self):
        shape = [1 << 20, 1 << 20]  # Four terabytes.
        zeros = local(lambda: tf.zeros(shape))
        initialize = tff.federated_computation(lambda: tff.federated_eval(zeros, tff.SERVER))
        keep = tff.federated_computation(
            lambda s, x: (s, tff.federated_sum(x)),
            at_server((np.float32, shape)),
            at_clients(np.int32),
        )
        with pytest.raises(ValueError, match=r"4,398,046,511,104 bytes.*1 GiB"):
            Package.from_process(tff.templates.IterativeProcess(initialize, keep))


class TestIdentity:
    def seeded(self, seed, **options):
        keras.utils.clear_session()  # Layers are numbered afresh.
        keras.utils.set_random_seed(seed)
        return programs.keras_fed_avg(**options)

    def test_the_same_seeded_program_gives_the_same_bytes(self, tmp_path):
        for name in "ab":
            Package.from_process(self.seeded(1)).save(tmp_path / name)
        Package.load(tmp_path / "a").save(tmp_path / "c")
        assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")

    @pytest.mark.slow
    def test_and_so_does_another_process(self, tmp_path):
        script = """if True:
            import sys, keras, mapreduce
            from tests.mapreduce import programs
            keras.utils.set_random_seed(1)
            mapreduce.Package.from_process(programs.keras_fed_avg()).save(sys.argv[1])
        """
        for name in "12":
            python(script, tmp_path / name, PYTHONHASHSEED=name)
        assert contents(tmp_path / "1") == contents(tmp_path / "2")

    def test_the_fingerprint_ignores_weights_and_layer_names_but_not_a_learning_rate(self):
        first, again, faster = (
            Package.from_process(programs.keras_fed_avg(rate=rate)) for rate in (0.1, 0.1, 0.2)
        )
        assert first.initialize != again.initialize
        assert first.fingerprint == again.fingerprint != faster.fingerprint

    def test_the_fingerprint_of_a_plain_process(self):
        def fingerprint(weights, count, aggregate=tff.federated_sum, config=None):
            state = OrderedDict(weights=np.float32(weights), count=count)
            next_round = tff.federated_computation(
                lambda s, x: (s, aggregate(x)),
                at_server(OrderedDict(weights=(np.float32, [2]), count=np.int32)),
                at_clients(np.int32),
            )
            return Package.from_process(programs.process(state, next_round), config).fingerprint

        assert fingerprint([1, 2], 0) == fingerprint([3, 4], 0)
        assert fingerprint([1, 2], 0) not in {
            fingerprint([1, 2], 1),
            fingerprint([1, 2], 0, aggregate=tff.federated_max),
            fingerprint([1, 2], 0, config=programs.BYPASS),
        }


class TestDamage:
    def rewrite(self, folder, name, data):
        """Changes a file and its checksum, as no accident would."""
        old = hashlib.sha256((folder / name).read_bytes()).hexdigest()
        (folder / name).write_bytes(data)
        sums = (folder / "SHA256SUMS").read_text()
        line = f"{hashlib.sha256(data).hexdigest()}  {name}"
        (folder / "SHA256SUMS").write_text(sums.replace(f"{old}  {name}", line))

    def test_a_flipped_byte_in_any_file_is_refused_by_name(self, saved):
        random = np.random.default_rng(0)
        for name, data in contents(saved).items():
            for position in [0, len(data) - 1, *random.integers(len(data), size=6)]:
                flipped = bytearray(data)
                flipped[position] ^= 1 << random.integers(8)
                (saved / name).write_bytes(flipped)
                with pytest.raises(errors.InputError, match=name):
                    Package.load(saved)
            (saved / name).write_bytes(data)

    def test_any_missing_file_is_refused_by_name(self, saved):
        for name, data in contents(saved).items():
            (saved / name).unlink()
            with pytest.raises(errors.InputError, match=f"{name} is missing"):
                Package.load(saved)
            (saved / name).write_bytes(data)

    def test_a_newer_version_is_refused_whatever_else_it_changes(self, saved):
        (saved / "manifest.json").write_text('{"format_version": 99, "new": true}')
        (saved / "SHA256SUMS").unlink()
        with pytest.raises(errors.InputError, match=r"format version 99.*Upgrade"):
            Package.load(saved)

    def test_no_path_is_followed_out_of_the_package(self, saved, tmp_path):
        shutil.copy(saved / "graphs/update.pb", tmp_path / "outside.pb")
        manifest = json.loads((saved / "manifest.json").read_text())
        manifest["graphs"].append({"role": "../../outside"})
        self.rewrite(saved, "manifest.json", json.dumps(manifest).encode())
        with pytest.raises(errors.InputError, match="no role of a graph"):
            Package.load(saved)
        with (saved / "SHA256SUMS").open("a") as sums:
            sums.write(f"{'0' * 64}  ../outside.pb\n")
        with pytest.raises(errors.InputError, match="names no file of a package"):
            Package.load(saved)

    @pytest.mark.parametrize("name", ["graphs", "graphs/update.pb"])
    def test_no_link_is_followed_out_of_the_package(self, saved, tmp_path, name):
        (saved / name).rename(tmp_path / "outside")
        (saved / name).symlink_to(tmp_path / "outside")
        with pytest.raises(errors.InputError, match="link to a file outside"):
            Package.load(saved)

    def test_a_file_that_is_not_what_its_name_says_is_refused(self, saved):
        self.rewrite(saved, "graphs/work.pb", b"\x80\x04K\x01.")  # A pickle of the number 1.
        with pytest.raises(errors.InputError, match=r"graphs/work\.pb cannot be read"):
            Package.load(saved)

    def test_what_is_no_package_is_refused(self, tmp_path):
        with pytest.raises(errors.InputError, match="is not a package"):
            Package.load(tmp_path)
        with pytest.raises(errors.InputError, match="does not exist"):
            Package.load(tmp_path / "missing")


class TestSaving:
    @pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "graphs/mine.pb"])
    def test_a_folder_that_we_did_not_write_is_left_alone(self, spread, tmp_path, name):
        storage.write_bytes(tmp_path / name, b"mine")
        with pytest.raises(errors.InputError, match=f"holds {name}"):
            spread.save(tmp_path)
        with pytest.raises(errors.InputError, match="is a file"):
            spread.save(tmp_path / name)
        assert contents(tmp_path) == {name: b"mine"}

    def test_so_is_a_package_with_a_users_file_in_it(self, spread, saved):
        (saved / "notes.txt").write_text("mine")
        with pytest.raises(errors.InputError, match=r"holds notes\.txt"):
            spread.save(saved)

    def test_nothing_is_written_through_a_link(self, spread, saved, tmp_path):
        (saved / "graphs").rename(tmp_path / "outside")
        (saved / "graphs").symlink_to(tmp_path / "outside")
        with pytest.raises(errors.InputError, match="holds graphs"):
            spread.save(saved)

    def test_a_package_is_replaced_whole(self, saved, tmp_path):
        smaller = Package.from_process(programs.process(0, programs.secure_round()))
        smaller.save(saved)
        smaller.save(tmp_path / "fresh")
        assert contents(saved) == contents(tmp_path / "fresh")
        assert sorted(os.listdir(saved)) == sorted(os.listdir(tmp_path / "fresh"))

    def test_a_full_disk_loses_nothing_and_leaves_nothing(self, spread, saved, monkeypatch):
        before, write_bytes = contents(saved), storage.write_bytes

        def fill_up(path, data, durable=False):
            if path.endswith("update.pb"):
                raise OSError(28, "No space left on device")
            write_bytes(path, data)

        monkeypatch.setattr(storage, "write_bytes", fill_up)
        for target in (saved, saved.parent / "new"):
            with pytest.raises(errors.InputError, match="No space left"):
                spread.save(target)
        assert (contents(saved), os.listdir(saved.parent)) == (before, ["package"])

    def test_a_bucket_holds_a_package(self, spread, s3):
        path = s3.new_folder()
        for _ in range(2):
            spread.save(path)
        assert Package.load(path).contents.graphs == spread.contents.graphs
