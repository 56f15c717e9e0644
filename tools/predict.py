"""`python -m tools.predict` is `tfbackend predict`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("predict")
