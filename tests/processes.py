"""Other Python processes, without the seconds that each would spend on loading the libraries."""

import gc
import multiprocessing
import os
import pathlib
import runpy
import sys
import tempfile
import types

_LIBRARIES = ["tensorflow", "keras", "apache_beam"]
_TIMEOUT_SECONDS = 600


def fresh_python(script, *arguments):
    """The command for a short script, with no garbage collector to walk the libraries' objects."""
    preamble = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"
    return [sys.executable, "-c", preamble + script, *map(str, arguments)]


def run_forked(words, folder, paths=(), **variables):
    """The output of `python WORDS` in `folder`, which must succeed. `paths` are searched first.

    The process is forked from one that has imported the large libraries and nothing of ours. So
    it suits no test of what is imported, of a variable that they read as they load, or of exiting.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LIBRARIES)
    paths = [*map(str, paths), str(pathlib.Path(__file__).parents[1])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}
    with tempfile.TemporaryDirectory() as scratch:
        stdout, stderr = (pathlib.Path(scratch, name) for name in ("stdout", "stderr"))
        arguments = list(map(str, words)), folder, paths, environment, stdout, stderr
        process = context.Process(target=_as_python, args=arguments)
        process.start()
        try:
            process.join(_TIMEOUT_SECONDS)
        finally:
            if process.is_alive():
                process.kill()
                process.join()
        printed, complaints = (path.read_text("utf-8", "replace") for path in (stdout, stderr))
    assert process.exitcode == 0, f"Status {process.exitcode}:\n{printed}{complaints[-6000:]}"
    return printed


def _as_python(words, folder, paths, environment, stdout, stderr):
    gc.freeze()
    for descriptor, path in enumerate([stdout, stderr], 1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[:0] = [os.getcwd(), *paths]
    match words:
        case ["-c", script, *rest]:
            sys.argv = ["-c", *rest]
            module = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(script, vars(module))
        case ["-m", name, *rest]:
            sys.argv = [name, *rest]
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        case _:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
