"""Where a training loop in Python keeps its state and sends its metrics."""

from typing import TYPE_CHECKING

from tfbackend import namespaces as _namespaces

if TYPE_CHECKING:
    from tfbackend.program.csv_release import CSVFileReleaseManager as CSVFileReleaseManager
    from tfbackend.program.csv_release import (
        CSVKeyFieldnameNotFoundError as CSVKeyFieldnameNotFoundError,
    )
    from tfbackend.program.csv_release import CSVSaveMode as CSVSaveMode
    from tfbackend.program.release import LoggingReleaseManager as LoggingReleaseManager
    from tfbackend.program.release import MemoryReleaseManager as MemoryReleaseManager
    from tfbackend.program.release import ReleaseManager as ReleaseManager
    from tfbackend.program.state import FileProgramStateManager as FileProgramStateManager
    from tfbackend.program.state import ProgramStateExistsError as ProgramStateExistsError
    from tfbackend.program.state import ProgramStateManager as ProgramStateManager
    from tfbackend.program.state import ProgramStateNotFoundError as ProgramStateNotFoundError

_EXPORTS = _namespaces.exports(
    {
        "tfbackend.program.csv_release": """CSVFileReleaseManager CSVKeyFieldnameNotFoundError
            CSVSaveMode""",
        "tfbackend.program.release": "LoggingReleaseManager MemoryReleaseManager ReleaseManager",
        "tfbackend.program.state": """FileProgramStateManager ProgramStateExistsError
            ProgramStateManager ProgramStateNotFoundError""",
    }
)

__all__ = sorted(_EXPORTS)

if not TYPE_CHECKING:
    __getattr__ = _namespaces.lazy_names(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return __all__
