from collections import Counter

import numpy as np
import pyarrow.parquet as pq

from recipes import d4, decontaminate
from tests.cases import embeddings


def test_decontaminate_finds_the_planted_copies_and_their_originals(tmp_path, client, capsys):
    train, test = np.split(embeddings(1200, 64, copies=0), [1000])
    test[[5, 50, 150]] = 2 * train[[900, 7, 33]] + 0.01
    for name, vectors in (("train", train), ("test", test)):
        np.save(tmp_path / f"{name}.npy", vectors)
    with client.as_current():
        decontaminate.main([f"{tmp_path}/train.npy", f"{tmp_path}/test.npy", f"--out={tmp_path}"])
    leaks = pq.read_table(tmp_path / "leaks.parquet").to_pydict()
    assert (leaks["row"], leaks["reference_row"]) == ([5, 50, 150], [900, 7, 33])
    assert len(np.load(tmp_path / "clean.npy")) == 197
    assert capsys.readouterr().out.startswith("3 of 200 test rows")


def test_d4_keeps_the_share_asked_for(tmp_path, client):
    np.save(tmp_path / "in.npy", embeddings(1000))
    with client.as_current():
        d4.main([f"{tmp_path}/in.npy", f"--out={tmp_path}"])
    reasons = pq.read_table(tmp_path / "decisions.parquet")["reason"].to_pylist()
    assert Counter(reasons) == {None: 250, "duplicate": 250, "pruned": 500}
