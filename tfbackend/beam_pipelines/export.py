"""SavedModel export of a package or a run, whichever is given."""

from __future__ import annotations

import os
from typing import Any

from tfbackend import storage
from tfbackend.beam_pipelines import runs
from tfbackend.mapreduce import export
from tfbackend.mapreduce.package import Package


def export_saved_model(
    source: Package | runs.Run | storage.Path, path: storage.Path, state: Any = None
) -> None:
    """Writes a SavedModel that needs only TensorFlow.

    That of a package has a signature for each piece of the round, `initialize` included.

    That of a run is the trained model, with the signature `serving_default`, and with `model.keras`
    beside it if it came from Keras. For a program that has no model, it has the round's signatures
    and one more, `state`, which returns the run's state.

    Args:
        source: A `Package`, a run from `beam_pipelines.load_run`, or the path of either.
        path: A new or empty folder, or an earlier export, which is then replaced.
        state: A state to export in place of the run's last. With one, a package exports as a run.
    """
    if isinstance(source, str | os.PathLike):
        source = runs.load_run(source) if runs.is_run(source) else Package.load(source)
    if isinstance(source, runs.Run):
        export.write(source.package, path, source.state() if state is None else state)
    elif isinstance(source, Package):
        export.write(source, path, state)
    else:
        raise TypeError(f"Expected a Package, a run or a path, found {type(source).__name__}.")
