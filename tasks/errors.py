"""Failures that users can act on. The command line prints them as one line, without a traceback."""


class PipelineError(Exception):
    """The work failed: exit status 1."""


class UsageError(PipelineError):
    """An argument or a setting is wrong, and no work was started: exit status 2."""


class StorageError(PipelineError):
    """A file or a server could not be reached. It says nothing about content, so a later run tries again."""


class NotFound(StorageError):
    pass


class Forbidden(StorageError):
    pass


class Archived(StorageError):
    """The object is in cold storage. That is a fact about one report, not a fault of its source."""


class Conflict(StorageError):
    """A conditional write lost: another writer has taken over."""


class Unanswered(StorageError):
    """The server is down or frozen, so its other files would only cost the same wait."""
