"""`python -m tools.report` is `tfbackend report`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("report")
