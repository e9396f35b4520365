"""A worker's retreats to a slower kernel, kept so that a driver elsewhere can tell the user."""

import threading

from daskdedup import errors

# Each message, and whether it holds for as long as this process lives.
_NOTED: dict[str, bool] = {}
_NOTING = threading.Lock()


def warn(message: str, lasting: bool = True) -> None:
    with _NOTING:
        _NOTED[message] = lasting
    errors.warn(message, stacklevel=2)


def collect() -> list[str]:
    """The warnings that last, and the others since the previous call."""
    with _NOTING:
        messages = list(_NOTED)
        for message in messages:
            if not _NOTED[message]:
                del _NOTED[message]
    return messages
