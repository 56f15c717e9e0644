"""`python -m tools.verify` is `tfbackend verify`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("verify")
