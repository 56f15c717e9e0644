import argparse
import subprocess
import sys

import numpy as np
import pytest

import tfbackend as tff
from tests.data.clients import read_store, rows_of
from tfbackend.data.options import DataOptions
from tfbackend.mapreduce.package import Package
from tfbackend.tools import main
from tfbackend.tools.shared_flags import data_flags

PARTITION = ["partition", "t.csv", "--out", "store"]


@pytest.fixture(autouse=True)
def table(folder):
    (folder / "t.csv").write_text("Title\nuser,n\n\x1b[2Ja,1\nb,2\n\x1b[2Ja,\n")


def test_it_prints_what_the_store_holds(capsys):
    assert main.main([*PARTITION, "--client_column", "user", "--fill_empty", "n=0"]) == 0
    out, err = capsys.readouterr()
    assert "Clients          2, by user" in out
    assert "min 1" in out and "max 2, mean 1.5" in out
    assert "\x1b" not in out
    assert "took line 2 as the header" in err
    assert read_store("store", rows_of(n=np.int32)) == {"\x1b[2Ja": [(1,), (0,)], "b": [(2,)]}


def test_a_package_types_the_columns(capsys):
    @tff.federated_computation(tff.FederatedType(np.int32, tff.CLIENTS))
    def total(values):
        return tff.federated_sum(values)

    Package.from_process(total).save("package")
    arguments = [*PARTITION, "--client_column", "user", "--package", "package"]
    assert main.main(arguments) == 2
    assert "t.csv, line 5, column 'n': the cell is empty" in capsys.readouterr().err
    assert main.main([*arguments, "--drop_empty", "n"]) == 0
    assert "n              int32" in capsys.readouterr().out


def test_bad_input_exits_with_2_and_writes_nothing(folder, capsys):
    assert main.main(PARTITION) == 2
    assert "--client_column. Its columns are: 'user', 'n'" in capsys.readouterr().err
    assert not (folder / "store").exists()


def test_a_small_table_needs_neither_tensorflow_nor_beam():
    code = (
        "import sys; from tfbackend.tools import main; status = main.main(sys.argv[1:]); "
        "sys.exit(status or 'tensorflow' in sys.modules or 'apache_beam' in sys.modules)"
    )
    command = [sys.executable, "-c", code, *PARTITION, "--split", "iid", "--num_clients", "2"]
    subprocess.run(command, check=True, timeout=120)


def test_the_flags_give_options_that_survive_json():
    parser = argparse.ArgumentParser()
    data_flags.add_flags(parser)
    assert data_flags.options(parser.parse_args([])) == DataOptions()
    arguments = ["--delimiter", "tab", "--columns", "x=a", "--columns", "y=b", "--footer_rows", "0"]
    options = data_flags.options(parser.parse_args(arguments))
    assert options == DataOptions(delimiter="\t", columns=["x=a", "y=b"], footer_rows=0)
    assert DataOptions.from_json(options.to_json()) == options
