"""The errors that carry a message for the user. Any other exception is a fault of ours."""


class DaskdedupError(Exception):
    """A failure with a known cause, which the message names."""


class InputError(DaskdedupError, ValueError):
    """Bad usage or bad input. The command line exits with 2."""


class DamageError(DaskdedupError):
    """A file of a run folder is missing or fails its checksum."""


def newer_format(what: str, found: int, newest: int) -> InputError:
    """The error for something stored that a later release wrote."""
    return InputError(
        f"{what} has format {found}, and this daskdedup reads up to {newest}: upgrade daskdedup"
    )
