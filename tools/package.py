"""`python -m tools.package` is `tfbackend package`."""

from tfbackend.tools import main

if __name__ == "__main__":
    main.run("package")
