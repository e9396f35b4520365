"""A large chunk that was just written is trusted only for as long as it is unchanged."""

import time

import numpy as np
import pytest

from daskdedup import DamageError
from daskdedup.store import chunks
from daskdedup.store.folder import Folder


def test_a_large_chunk_that_changes_after_it_was_checked_is_refused(tmp_path):
    folder, values = Folder(str(tmp_path)), np.arange(1 << 18)
    chunks.write(folder, "large", [values])
    assert bytes(chunks.read(folder, "large")) == values.tobytes()
    time.sleep(0.02)  # A file system's clock moves in steps.
    with open(tmp_path / "large", "r+b") as file:
        file.write(b"x")
    with pytest.raises(DamageError, match="fails its checksum"):
        chunks.read(folder, "large")
