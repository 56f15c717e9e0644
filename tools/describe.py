"""`python -m tools.describe` is `tfbackend describe`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("describe")
