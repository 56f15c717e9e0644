"""Where a test expects a message to point."""

import inspect
import os


def next_line():
    """The line after the caller's, as messages give it."""
    frame = inspect.currentframe().f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno + 1}"
