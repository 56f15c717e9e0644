"""`package`, `describe`, `verify` and `export`, as a user types them."""

import json
import pathlib

import pytest
import tensorflow as tf

import tfbackend as tff
from tests.conformance import support
from tfbackend.tools import main

WIRE = pathlib.Path(support.__file__).parent / "wire"
PROGRAM = """
import numpy as np
import tensorflow as tf
import tfbackend as tff
from tests.mapreduce.programs import local, spread

rows = tff.FederatedType(tff.SequenceType(np.float32), tff.CLIENTS)
add = local(lambda a, b: a + b)

def over_rows(work):
    return tff.federated_computation(lambda x: tff.federated_sum(tff.federated_map(work, x)), rows)

def total():
    return over_rows(local(lambda x: x.reduce(0.0, lambda a, b: a + b * tf.exp(0.0))))

def careless():
    first = local(lambda x: x.take(1).get_single_element())
    keep = local(lambda total: total)
    return tff.federated_computation(
        lambda x: tff.federated_aggregate(tff.federated_map(first, x), 1.0, add, add, keep), rows
    )

def reads_files():
    lines = lambda x: tf.data.TextLineDataset("no such file").reduce(0, lambda n, _: n + 1)
    return over_rows(local(lines))
"""


@pytest.fixture
def command(folder, capsys):
    (folder / "program.py").write_text(PROGRAM)
    (folder / "rows.csv").write_text("user,x\na,1\nb,2\nc,3\n")

    def run(line, status=0):
        found = main.main(line.split())
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status == 2 else printed.out

    return run


def test_describe_shows_a_package(command):
    assert "2 stages" in command("package program.py:spread --out package")
    facts = json.loads(command("describe package --json"))
    assert facts["types"]["output"] == "<mean=float32,squares=float32>"
    assert [(s["bytes_down"], s["bytes_up"], s["fast_path"]) for s in facts["stages"]] == [
        (0, 4, True),
        (4, 4, True),
    ]
    work = facts["graphs"]["work_2"]
    assert work["nodes_before_grappler"] > work["nodes_after_grappler"] > 0
    text = " ".join(command("describe package").split())
    assert f"work_2 {work['nodes_before_grappler']} {work['nodes_after_grappler']}" in text
    assert "File access none" in text and "constant_folding: AGGRESSIVE" in text


def test_describe_names_file_ops_and_what_stops_the_fast_path(command):
    command("package program.py:reads_files --out package")
    text = " ".join(command("describe package").split())
    assert "File access TextLineDataset in `work`" in text
    assert "Fast path no, stopped by TextLineDataset" in text


def test_the_grappler_flags(command, folder):
    def described(flags):
        command(f"package program.py:total --out package {flags}")
        return json.loads(command("describe package --json"))

    (folder / "off.pbtxt").write_text("graph_options { rewrite_options { constant_folding: OFF } }")
    config = described("--grappler_config off.pbtxt")["grappler"]["config"]
    assert "constant_folding: OFF" in config and "loop_optimization: AGGRESSIVE" in config
    bypassed = described("--disable_meta_optimizer")
    assert bypassed["grappler"]["bypassed"] and not bypassed["stages"][0]["xla"]
    for graph in bypassed["graphs"].values():
        assert graph["nodes_before_grappler"] == graph["nodes_after_grappler"]


@pytest.mark.parametrize(
    ("passes", "named"),
    [("constant_foldng: OFF", "constant_foldng"), ('optimizers: "prunning"', "'pruning'")],
)
def test_a_misspelt_config_is_refused(command, folder, passes, named):
    (folder / "bad.pbtxt").write_text(f"graph_options {{ rewrite_options {{ {passes} }} }}")
    message = command("package program.py:total --out package --grappler_config bad.pbtxt", 2)
    assert "bad.pbtxt" in message and named in message
    assert not (folder / "package").exists()


def test_from_tffs_protos_to_a_run_and_its_export(command, folder):
    initialize = tff.federated_computation(lambda: tff.federated_value(1.0, tff.SERVER))
    proto = tff.framework.serialize_computation(initialize)
    (folder / "initialize.pb").write_bytes(proto.SerializeToString())
    (folder / "next.pb").write_bytes((WIRE / "broadcast_mean.pb").read_bytes())
    command("package --initialize initialize.pb --next next.pb --out package")
    command("partition rows.csv --client_column user --out store")
    command("run package --data store --rounds 2 --out run --runner=inline")

    # Each round moves the state half way to the mean, 2.
    for flags, expected in (("", 1.75), ("--round 1", 1.5)):
        assert "`state`" in command(f"export run --out model {flags}")
        model = tf.saved_model.load("model")
        assert model.signatures["state"]()["state"] == expected
    assert "each piece" in command("export package --out model")

    facts = json.loads(command("describe run --json"))
    assert (facts["kind"], facts["rounds"], facts["package"]["kind"]) == ("run", 2, "package")
    assert '{"low": -0.5, "high": 1.5}' in command("describe run")
    assert json.loads(command("describe store --json"))["clients"] == 3
    assert "Rows per client" in command("describe store")
    assert "--initialize" in command("package --next next.pb --out other", 2)


def test_verify_exits_0_or_1(command):
    flags = "--data rows.csv --client_column user --rounds 1"
    assert "Verified on 1 round of 3 clients" in command(f"verify program.py:total {flags}")
    assert "`zero` disagrees at output" in command(f"verify program.py:careless {flags}", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("package --out out", "either a PROGRAM"),
        ("package program.py:total --next a.pb --out out", "either a PROGRAM"),
        ("package --initialize a.pb --out out", "either a PROGRAM"),
        ("package --next a.pb --out out", "no file a.pb"),
        ("package --next rows.csv --out out", "not a serialized computation"),
        ("package program.py:rows --out out", "of type FederatedType"),
        ("package program.py:total --out .", "left as it is"),
        ("package program.py:total --out rows.csv/out", "Cannot write"),
        ("package program.py:total --out out --grappler_config no.pbtxt", "no file no.pbtxt"),
        ("describe nothing", "does not exist"),
        ("describe rows.csv", "no package, store or run"),
        ("export . --out out", "no package or run"),
        ("verify . --data rows.csv", "give it the program"),
        ("verify program.py:rows --data rows.csv", "of type FederatedType"),
        ("verify program.py:total --data no.csv --client_column user", "no.csv"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(command, folder, line, message):
    assert message in command(line, 2)
    assert not (folder / "out").exists()
