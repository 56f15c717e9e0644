"""`python -m tools.partition` is `tfbackend partition`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("partition")
