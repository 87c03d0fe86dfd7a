"""The failures that users see. Each says what was found and needed; its hint says how to fix it."""


class CdcError(Exception):
    """A failure that is reported in words, never as a traceback."""

    exit_code = 1

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(CdcError):
    """The command line asks for something that cannot be meant."""

    exit_code = 2


class FatalError(CdcError):
    """A person must act: restarting cannot help."""

    exit_code = 78


class ConfigError(FatalError):
    """A setting, a declaration or a credential is wrong."""


class UnreadableEventError(FatalError):
    """Part of the binlog cannot be read for certain. The reader adds the position and the fix."""


class OutageError(CdcError):
    """A server is away or refuses work for now. The daemon waits; other commands fail."""

    def __init__(self, server: str, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.server = server


class WorkerFailedError(OutageError):
    """A view or consumer cannot work as it is declared. It alone is held up, and tried again."""


class Stopped(Exception):
    """Raised out of a wait when the process has been asked to stop."""


class NewerFormatError(FatalError):
    def __init__(self, subject: str, found: int, known: int) -> None:
        problem = f"{subject} has format {found}; this release reads {known}."
        super().__init__(problem, "Run the release that wrote it, or a later one.")
