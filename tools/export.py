"""`python -m tools.export` is `tfbackend export`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("export")
