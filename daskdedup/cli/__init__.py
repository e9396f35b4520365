"""Flags in, text out. Commands import the library only when they run, which keeps --help quick."""

import contextlib
import gc
import os
import signal
import sys
import traceback
from typing import NoReturn

import click

from daskdedup.cli.dedup import dedup
from daskdedup.cli.embed import embed
from daskdedup.cli.explain import explain
from daskdedup.cli.export import export
from daskdedup.cli.report import report
from daskdedup.cli.split import split
from daskdedup.cli.status import status
from daskdedup.errors import DaskdedupError, InputError, shortage
from daskdedup.version import __version__

_INTERRUPTED = 130


@click.group(
    commands=[dedup, embed, explain, export, report, split, status],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="daskdedup")
def commands() -> None:
    """Remove near-duplicate texts, images or embeddings, on a laptop or a cluster."""


def _fail(message: object, code: int) -> int:
    with contextlib.suppress(OSError):
        click.echo(f"daskdedup: {message}", err=True)
    return code


def run(arguments: list[str] | None = None) -> int:
    """Carry out a command line, and return its exit status."""
    try:
        return commands.main(arguments, "daskdedup", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted; run the same command to go on", _INTERRUPTED)
    except InputError as error:
        return _fail(error, 2)
    except DaskdedupError as error:
        return _fail(error, 1)
    except Exception as error:
        if sentence := shortage(error):
            return _fail(sentence, 1)
        if isinstance(error, OSError):
            place = f"{error.filename}: " if error.filename else ""
            return _fail(f"{place}{error.strerror}" if error.strerror else error, 1)
        traceback.print_exc()
        return 1


def _addresses_are_limited() -> bool:
    if os.name != "posix":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def main() -> NoReturn:
    """The `daskdedup` program."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Our kernels use one thread a unit; BLAS's own pool would only spin beside them.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # Arrow's own allocator reserves 1 GB of addresses at once, and ulimit -v counts them.
    if _addresses_are_limited():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports make a million objects that live to the end; collecting among them is wasted time.
    gc.set_threshold(100_000)
    code = run()
    # That also spares the collection at exit, but Triton reports what is then left as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if code:
        # A unit still running on a thread would hold the exit up for as long as it takes.
        os._exit(code)
    sys.exit(0)
