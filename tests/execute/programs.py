"""Programs that run while a test watches them."""

import contextlib
import os
import re
import subprocess
import time

import psutil

# Generous, for a loaded machine: a passing test waits only as long as it must.
PATIENCE = 200


def until(condition, explain=lambda: ""):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out\n{explain()}"
        time.sleep(0.2)
    return value


class Program:
    """A running command, with all that it prints in the file `log`. Use it in a `with` block."""

    def __init__(self, line, log, environment=()):
        self.log = log
        with open(log, "w") as file:
            self.process = subprocess.Popen(
                list(map(str, line)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=log.parent,
                start_new_session=True,  # A process group of its own, as under a shell.
                env={**os.environ, **dict(environment)},
            )

    def text(self):
        return self.log.read_text()

    def until(self, condition):
        """Like `until`, but fails at once if the program ends first."""

        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.text()
            return value

        return until(met, self.text)

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.text()))

    def ends(self, code=0):
        """What it printed, once it has exited with `code` and no traceback."""
        until(lambda: self.process.poll() is not None, self.text)
        assert self.process.returncode == code, self.text()
        assert "Traceback" not in self.text(), self.text()
        return self.text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
        self.process.wait()
