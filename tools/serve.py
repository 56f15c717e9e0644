"""`python -m tools.serve` is `tfbackend serve`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("serve")
