"""`python -m tools.run` is `tfbackend run`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("run")
