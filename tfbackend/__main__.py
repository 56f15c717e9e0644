"""`python -m tfbackend` is the `tfbackend` command."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run()
