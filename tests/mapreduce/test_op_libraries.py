"""Packages with an op that is not TensorFlow's own.

A library cannot be unloaded, so only processes that these tests start load it.
"""

import hashlib
import json
import pathlib
import shutil
import subprocess
import sys
import zipfile

import pytest
import tensorflow as tf

from beam_pipelines import load_run
from mapreduce import Package
from tests import processes
from tfbackend import errors

pytestmark = pytest.mark.slow

VARIABLE = "TFBACKEND_OP_LIBRARIES"
PROGRAM = """if True:
    import subprocess, numpy as np, tensorflow as tf, tfbackend as tff, beam_pipelines
    from tests import processes
    from tfbackend.beam_pipelines import worker_wheel

    ops = tf.load_op_library("./times_three.so")
    rows = tff.SequenceType(np.int32)
    add_up = tff.tensorflow.computation(lambda d: d.map(ops.times_three).reduce(0, tf.add), rows)
    total = tff.federated_computation(
        lambda data: tff.federated_sum(tff.federated_map(add_up, data)),
        tff.FederatedType(rows, tff.CLIENTS),
    )
    options = ["--runner=inline"]
    beam_pipelines.run_rounds(total, {"a": [1, 2], "b": [4]}, 1, "run", pipeline_options=options)
    worker_wheel.build(".")
    as_a_worker = "import mapreduce; mapreduce.Package.load('package')"
    subprocess.run(processes.fresh_python(as_a_worker), cwd="run", check=True)
"""


def python(script, folder, *paths):
    return processes.run_forked(["-c", script], folder, paths)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the library, a run whose package a child process opened, and a wheel."""
    folder = tmp_path_factory.mktemp("ops")
    source = pathlib.Path(__file__).with_name("times_three.cc")
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    if shutil.which("ld.gold"):  # The default linker is several times slower on TensorFlow.
        flags.append("-fuse-ld=gold")
    command = ["g++", "-shared", "-fPIC", source, "-o", folder / "times_three.so", *flags]
    subprocess.run(command, check=True)
    python(PROGRAM, folder)
    return folder


def edited(made, folder, **fields):
    """The run's package, with other fields in its manifest."""
    package = shutil.copytree(made / "run/package", folder / "package")
    before = (package / "manifest.json").read_bytes()
    after = json.dumps(json.loads(before) | fields).encode()
    (package / "manifest.json").write_bytes(after)
    digests = (hashlib.sha256(data).hexdigest() for data in (before, after))
    (package / "SHA256SUMS").write_text((package / "SHA256SUMS").read_text().replace(*digests))
    return package


def test_a_run_uses_the_library_and_its_package_records_it(made):
    assert load_run(made / "run").output() == 21
    manifest = json.loads((made / "run/package/manifest.json").read_text())
    assert manifest["op_libraries"] == [{"ops": ["TimesThree"], "file": "times_three.so"}]


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({}, f"Set {VARIABLE} to the path of times_three.so"),
        ({"format_version": 1, "op_libraries": []}, "Install the op library that it was made with"),
        (
            {"op_libraries": [{"ops": ["TimesThree"], "distribution": "ours", "version": "1.2"}]},
            "pip install 'ours==1.2'",
        ),
    ],
)
def test_without_the_library_the_refusal_names_the_op_and_the_fix(made, tmp_path, fields, fix):
    with pytest.raises(errors.InputError, match=f"needs the op TimesThree, .*\n.*{fix}"):
        Package.load(edited(made, tmp_path, **fields))


def test_a_manifest_cannot_name_what_to_load(made, tmp_path):
    named = {"ops": ["TimesThree"], "file": str(made / "times_three.so"), "distribution": "this"}
    with pytest.raises(errors.InputError, match="needs the op TimesThree"):
        Package.load(edited(made, tmp_path / "path", op_libraries=[named]))
    assert "this" not in sys.modules
    with pytest.raises(errors.DamageError, match="is no op library"):
        Package.load(edited(made, tmp_path, op_libraries=[named | {"version": "1' other 'x"}]))


def test_a_file_that_is_missing_or_is_no_library_is_named(made, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "ops.so"))
    with pytest.raises(errors.InputError, match=r"ops\.so, which is not a file"):
        Package.load(made / "run/package")
    (tmp_path / "ops.so").write_text("text")
    with pytest.raises(errors.InputError, match=r"cannot load the op library .*ops\.so"):
        Package.load(made / "run/package")


def test_a_remote_workers_wheel_brings_a_file_of_the_users_own(made, tmp_path):
    with zipfile.ZipFile(next(made.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    script = f"""if True:
        from tfbackend.mapreduce.package import Package
        from tfbackend.graphs.op_libraries import files
        Package.load({str(made / "run/package")!r})
        print(*files.in_use)
    """
    assert python(script, tmp_path, tmp_path).startswith(str(tmp_path))


def test_an_installed_library_is_found_for_version_1_and_required_of_workers(made, tmp_path):
    site = tmp_path / "site"
    files = {
        "ours/__init__.py": b"raise SystemExit('It was imported.')",
        "ours/_ops.so": (made / "times_three.so").read_bytes(),
        "ours-1.2.dist-info/METADATA": b"Name: ours\nVersion: 1.2\nRequires-Dist: tensorflow\n",
        "ours-1.2.dist-info/RECORD": b"ours/__init__.py,,\nours/_ops.so,,\n",
    }
    for name, data in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(data)
    edited(made, tmp_path, format_version=1, op_libraries=[])
    script = """if True:
        import json, beam_pipelines, mapreduce
        from tfbackend.beam_pipelines import worker_wheel

        package, inline = mapreduce.Package.load("package"), ["--runner=inline"]
        beam_pipelines.run_rounds(package, {"a": [5]}, 1, "run", pipeline_options=inline)
        worker_wheel.build(".")
        print(json.dumps(mapreduce.describe(package)["op_libraries"]))
    """
    assert json.loads(python(script, tmp_path, site)) == [
        {"ops": ["TimesThree"], "file": "_ops.so", "distribution": "ours", "version": "1.2"}
    ]
    assert load_run(tmp_path / "run").output() == 15
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("METADATA"))
        assert b"Requires-Dist: ours==1.2\n" in wheel.read(name)
        assert not any(name.endswith(".so") for name in wheel.namelist())
