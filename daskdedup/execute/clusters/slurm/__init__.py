"""Workers as SLURM jobs."""

import importlib
import signal

# As it is imported, dask-jobqueue makes Ctrl-C exit with status 0, as if the run had finished.
# Off the main thread that same line raises, so putting the handler back afterwards is not enough.
_set_handler = signal.signal
vars(signal)["signal"] = lambda number, handler: signal.getsignal(number)
try:
    importlib.import_module("dask_jobqueue")
finally:
    signal.signal = _set_handler
