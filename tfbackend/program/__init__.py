"""Where a training loop in Python keeps its state and sends its metrics."""

from tfbackend import namespaces
from tfbackend.program.csv_release import (
    CSVFileReleaseManager as CSVFileReleaseManager,
    CSVKeyFieldnameNotFoundError as CSVKeyFieldnameNotFoundError,
    CSVSaveMode as CSVSaveMode,
)
from tfbackend.program.release import (
    LoggingReleaseManager as LoggingReleaseManager,
    MemoryReleaseManager as MemoryReleaseManager,
    ReleaseManager as ReleaseManager,
)
from tfbackend.program.state import (
    FileProgramStateManager as FileProgramStateManager,
    ProgramStateExistsError as ProgramStateExistsError,
    ProgramStateManager as ProgramStateManager,
    ProgramStateNotFoundError as ProgramStateNotFoundError,
)

namespaces.publish(__name__)
