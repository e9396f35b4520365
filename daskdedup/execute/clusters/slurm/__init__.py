"""Workers as SLURM jobs."""

import importlib
import signal
from unittest.mock import patch

# As it is imported, dask-jobqueue makes Ctrl-C exit with status 0, as if the run had finished.
# Off the main thread that same line raises.
with patch.object(signal, "signal"):
    importlib.import_module("dask_jobqueue")
