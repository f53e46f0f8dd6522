"""The exception type whose message is shown to users."""


class UndomeError(Exception):
    """A problem that the user can fix. Its message is one line: the observed value and the setting to change."""
