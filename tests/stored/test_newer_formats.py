"""What a later release wrote is refused by name, and is left as it is."""

import json
from pathlib import Path

import numpy as np
import pytest

import daskdedup
from daskdedup import InputError
from tests.cases import snapshot

REFUSAL = "has format 99, and this daskdedup reads up to"


def raise_format(key, *files):
    for file in map(Path, files):
        value = json.loads(file.read_text())
        value.get("attributes", value)[key] = 99
        file.write_text(json.dumps(value))


@pytest.fixture(autouse=True)
def inputs(copies):
    np.save("in.npy", np.eye(4))
    Path("in.jsonl").write_text('{"text": "a text"}\n')


@pytest.mark.parametrize("stage", ["finished", "begun over an earlier result", "begun"])
@pytest.mark.parametrize(
    "line",
    [
        "status run",
        "status run --verify --json",
        "export run kept.parquet",
        "export run clean.jsonl --dataset in.jsonl",
        "report run",
        "dedup in.npy --out run",
        "dedup in.npy --out run --dry-run",
        "dedup in.npy --out new --against run",
        "dedup in.npy --out new --extend run",
    ],
)
def test_every_command_refuses_a_newer_run(call, line, stage):
    raise_format("daskdedup_format", "run/zarr.json", "run/stages/zarr.json")
    if stage == "finished":
        raise_format("daskdedup_format", "run/manifest.json")
    elif stage == "begun":
        Path("run/manifest.json").unlink()
    before = snapshot("."), set(Path().rglob("*"))
    message = call(line, 2).splitlines()[-1]
    assert f"{Path('run').absolute()} {REFUSAL}" in message
    assert message.endswith("upgrade daskdedup")
    assert (snapshot("."), set(Path().rglob("*"))) == before


@pytest.mark.parametrize(
    "line",
    [
        "dedup store --out new",
        "dedup in.npy --out new --against store",
        "embed in.jsonl --model ./none --out store",
    ],
)
def test_every_command_refuses_a_newer_store(call, line):
    raise_format("daskdedup_store", "store/zarr.json")
    before = snapshot(".")
    assert REFUSAL in call(line, 2)
    assert snapshot(".") == before


def test_a_newer_weight_table_is_neither_opened_nor_replaced():
    raise_format("format", "weights/weight-table.json")
    before = snapshot(".")
    with pytest.raises(InputError, match=r"format 99.*upgrade daskdedup"):
        daskdedup.open_weight_table("weights")
    with pytest.raises(InputError, match=r"format 99.*upgrade daskdedup"):
        daskdedup.weight_table([1, 2], "weights")
    assert snapshot(".") == before
