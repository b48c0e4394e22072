"""The errors that users see."""


class Error(Exception):
    """A failure that a user can cause: a bad file, a bad argument, or a failed run-time check."""


class TaggedError(Error):
    """The failure of a check whose `tag` tells the caller what it can do about it."""

    tag = ""


def failure(message: str, tag: str) -> Error:
    if not tag:
        return Error(message)
    error = TaggedError(message)
    error.tag = tag
    return error


class UnsupportedError(Error):
    """A valid program that needs something that ingot lacks."""
