"""Prints the `docker build` arguments that give the image this environment's versions."""

import sys
from importlib import metadata


def build_args() -> dict[str, str]:
    """The values of the Dockerfile's arguments."""
    return {
        "PYTHON_VERSION": f"{sys.version_info.major}.{sys.version_info.minor}",
        "BEAM_VERSION": metadata.version("apache-beam"),
        "TENSORFLOW_VERSION": metadata.version("tensorflow"),
    }


if __name__ == "__main__":
    try:
        # A line for each, since every shell splits a command's output at line ends.
        print(*(f"--build-arg={name}={value}" for name, value in build_args().items()), sep="\n")
    except metadata.PackageNotFoundError as error:
        sys.exit(
            f"{sys.executable} has no {error.name}. Activate the environment that launches "
            "your jobs, and repeat the command."
        )
