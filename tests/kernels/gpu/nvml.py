"""A machine whose NVIDIA driver is the stand-in of nvml.c, for programs that a test starts."""

import os
import subprocess
from pathlib import Path

#: What its driver offers: a whole card, and two slices of another.
GPUS = ["GPU-0", "MIG-0", "MIG-2"]


def environment(folder):
    source, library = Path(__file__).with_suffix(".c"), folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    inherited = {name: value for name, value in os.environ.items() if "VISIBLE_DEVICES" not in name}
    return {**inherited, "LD_LIBRARY_PATH": str(folder)}
