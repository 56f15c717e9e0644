"""The commands as modules: `python -m tools.package` is `tfbackend package`."""
