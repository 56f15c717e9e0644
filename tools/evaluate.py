"""`python -m tools.evaluate` is `tfbackend evaluate`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("evaluate")
