"""Users' checkpoints stand for these rows. A failure here is a broken promise: mend the code."""

import hashlib

import numpy as np
import pytest

from daskdedup.streams import arange, mix, of, weighted

WEIGHTS = np.arange(150_000) % 97 / 7
SOURCES = [arange(5).shuffle(1), arange(3000).shuffle(1).offset(5), of([9001, 9002])]
STREAMS = {
    **{f"shuffle {n}": arange(n).shuffle(7) for n in (64, 65, 5000, 2**20 + 1, 10**12)},
    "verbs": arange(99).shuffle(2).repeat(3).shuffle(2)[5::2].epoch(1).shard(1, 4).offset(3),
    "batches": arange(10).shuffle(0).batch(2).repeat(),
    **{m: weighted(WEIGHTS, 9000, 7, method=m) for m in ("independent", "even", "distinct")},
    **{
        f"mix {m}": mix(SOURCES, [1, 2.7, 0.4], 5001, 7, method=m)
        for m in ("even", "independent", "round_robin")
    },
    "mix endless": mix(SOURCES, [1, 2.7, 0.4], None, 7),
    "blocks": arange(4950).shuffle(7, blocks=range(100), window=4),
    "blocks of kept rows": of(np.arange(9000) ** 2).shuffle(7, blocks=[10**6] * 90).by_rank(3),
    "blocks large": arange(10**12).shuffle(7, blocks=[10**9] * 1000),
}

# For each stream: its fingerprint, the first rows of epoch 3, and a digest of up to 5,000 of them.
GOLDEN = {
    "shuffle 64": ("b68ac24913315650a1480f3e42871c56", [25, 61, 60], "0721aeff975e"),
    "shuffle 65": ("0560e966b7cc4bd055a14a4b48d57f77", [17, 20, 15], "717b385c266f"),
    "shuffle 5000": ("2152720ee0e0104a5d89f680c729b6b6", [1060, 574, 1827], "c8660073aa77"),
    "shuffle 1048577": (
        "afbcd1a935ff15338793cb9126dc5b5b",
        [343806, 12766, 711821],
        "637ddb388c7d",
    ),
    "shuffle 1000000000000": (
        "356027bab4ac2e7b2682aba5047d77fb",
        [619893760923, 295496821303, 422496857621],
        "85b8fed24f5c",
    ),
    "verbs": ("83048eb05596f4152a9f887817798919", [32, 76, 52], "479e533985b6"),
    "batches": ("66ab378b4c54951eadc188e7829a9cfe", [7, 4, 9], "ccf567b9a9b3"),
    "independent": ("125a2f0b728c3238ff92a88d54cf703f", [8129, 8435, 37878], "4f4a35a51e8a"),
    "even": ("e990686c8a8d824a7761f7df8a26ffd7", [106866, 82008, 123251], "16d6b06ab3ae"),
    "distinct": ("4f99cc0b03c8536b7e32ca38d8e7b34f", [21013, 16515, 58946], "62186cbb012e"),
    "mix even": ("9d7a39d428402c4e5e42c2c0a4c53598", [4, 3, 2794], "d275454e057c"),
    "mix independent": ("cecb4616713923dd64dad2b7f555ee30", [1097, 2403, 2181], "39b1bf955b7f"),
    "mix round_robin": ("32c1bfcb10178721e77ded9de6540f64", [2794, 4, 1944], "531d1e93306a"),
    "mix endless": ("57d239a0ee5280773927e3a17482e9c3", [2471, 1728, 2332], "ca5ad78f8874"),
    "blocks": ("1cca7fa64b7106b4916f9104bc588f39", [41, 911, 936], "9e7c46c98359"),
    "blocks of kept rows": (
        "9854641c86003f3d646da7fa5299bd22",
        [980100, 1144900, 5822569],
        "b67d30dfc9af",
    ),
    "blocks large": (
        "2c5a055b812933c029f8114c3bffb65b",
        [658940935939, 381851025365, 506626418109],
        "ee955f142b97",
    ),
}


def observe(stream):
    rows = stream.epoch(3)[:5000].to_numpy().astype("<i8").ravel()
    return stream.fingerprint, rows[:3].tolist(), hashlib.sha256(rows).hexdigest()[:12]


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_the_rows_that_it_always_has(name):
    assert observe(STREAMS[name]) == GOLDEN[name]
