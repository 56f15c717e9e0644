"""What `docker build` is given. No test builds the image, since that needs a Docker engine."""

import pathlib
import platform
import re
import subprocess
import sys
import tomllib

import apache_beam as beam
import tensorflow as tf
from docker.utils import build

ROOT = pathlib.Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]

# Each is put at the top of the checkout, and in every folder of the library.
STRAYS = [
    *("rides.csv", "clients.parquet", "part-00000", "notes.md", "key.json", "key.pem", "id_rsa"),
    *(".env", ".aws/credentials", ".git/config", "mine/clients.py", "__pycache__/keys.pyc"),
    *("run/data/rows-1/part-00000.arrow", "run/checkpoints/000001.npz", "run/package/work.pb"),
]


def test_a_users_tables_runs_and_keys_are_not_sent_and_the_whole_library_is(tmp_path):
    library = {
        path.relative_to(ROOT)
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    top = ["Dockerfile", ".dockerignore", "pyproject.toml", "README.md", "LICENSE"]
    needed = library | set(map(pathlib.Path, top))
    strays = {folder / name for folder in {path.parent for path in needed} for name in STRAYS}
    for path in [*needed, *strays, "clients.py"]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()

    patterns = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    sent = map(pathlib.Path, build.exclude_paths(tmp_path, patterns))
    files = {path for path in sent if (tmp_path / path).is_file()}
    assert sorted(files - needed) == []
    assert sorted(needed - files) == [], "Add these files' folders to .dockerignore."


def test_the_build_arguments_are_the_dockerfiles_with_the_running_versions():
    printed = subprocess.check_output([sys.executable, ROOT / "image/build_args.py"], text=True)
    given = dict(word.removeprefix("--build-arg=").split("=") for word in printed.split())
    assert given == {
        "PYTHON_VERSION": platform.python_version().rpartition(".")[0],
        "BEAM_VERSION": beam.__version__,
        "TENSORFLOW_VERSION": tf.__version__,
    }
    assert set(given) == set(re.findall(r"^ARG (\w+)", (ROOT / "Dockerfile").read_text(), re.M))
