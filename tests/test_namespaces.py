"""The public names: TFF's are there, or the porting page says that they are not."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfbackend as tff

ROOT = Path(__file__).parents[1]
TFF_NAMES = (ROOT / "tests/conformance/api.txt").read_text("utf-8").split()


def is_provided(dotted_name):
    found = tff
    for name in dotted_name.split("."):
        found = getattr(found, name, None)
    return found is not None


def test_tf_computation_is_the_tensorflow_decorator():
    assert tff.tf_computation is tff.tensorflow.computation
    assert tff.tf_computation(lambda n: n + 1, np.int32)(1) == 2


@pytest.mark.parametrize("namespace", ["", "types", "structure", "templates", "test"])
def test_a_name_we_lack_points_to_the_porting_page(namespace):
    with pytest.raises(AttributeError, match=r"no 'jax'.*docs/porting\.md"):
        _ = (getattr(tff, namespace) if namespace else tff).jax


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(AttributeError, match="Did you mean 'federated_mean'"):
        _ = tff.federated_meen


def test_checkers_see_the_names_that_are_imported_lazily():
    module = ast.parse(Path(tff.__file__).read_text("utf-8"))
    typed = next(node for node in module.body if isinstance(node, ast.If))
    imported = {node.asname for node in ast.walk(typed) if isinstance(node, ast.alias)}
    assert imported - {None} == set(tff.__all__)


def test_the_porting_page_lists_exactly_what_is_missing():
    page = (ROOT / "docs/porting.md").read_text("utf-8")
    rows = [line.split("|") for line in page.split("## What is missing")[1].splitlines()]
    listed = {
        ".".join([*row[1].strip().strip("`").split(".")[1:], name])
        for row in rows
        if len(row) > 2 and "`" in row[1]
        for name in row[2].split("`")[1::2]
    }
    missing = {name for name in TFF_NAMES if not is_provided(name)}
    assert listed == {name for name in missing if name.rpartition(".")[0] not in missing}


def test_tracing_federated_operators_does_not_import_tensorflow():
    script = (
        "import sys, numpy, tfbackend as tff;"
        "tff.types, tff.structure, tff.templates, tff.test;"
        "tff.federated_computation(tff.federated_sum, tff.FederatedType(numpy.int32, tff.CLIENTS));"
        "print('tensorflow' in sys.modules)"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert output.stdout == "False\n"
