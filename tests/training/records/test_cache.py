"""How often `RecordDataset` reads a file, in one process and under loader workers."""

import gc
import pickle
import tempfile
from collections import Counter
from operator import itemgetter

import pytest

import daskdedup
from daskdedup import InputError
from daskdedup.training import EpochLoader, RecordDataset
from daskdedup.training.records import cache
from tests.media import write_tar
from tests.models import write_jsonl
from tests.training.records.test_dataset import NESTED, write_records

FILES, ROWS = 80, 70


@pytest.fixture(scope="module")
def result(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number in range(FILES):
        write_jsonl(folder / f"{number}.jsonl", row=range(number * ROWS, (number + 1) * ROWS))
    return run(daskdedup.records(folder).filter(lambda table: table["row"] % 4 > 0))


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """Gives how often each file has been prepared, here or in a forked process."""
    prepare, log = cache.prepare, tmp_path / "reads"

    def noting(shard, work):
        with open(log, "a") as file:
            file.write(f"{shard.number}\n")
        return prepare(shard, work)

    log.touch()
    monkeypatch.setattr(cache, "prepare", noting)
    return lambda: Counter(log.read_text().split())


@pytest.mark.parametrize("workers", [0, 2])
def test_a_cache_of_32_reads_each_shard_once_an_epoch_with_a_window_of_16(
    result, reads, tmp_path, workers
):
    dataset = RecordDataset(result, itemgetter("row"), cache=32, cache_dir=tmp_path / "cache")
    rows = result.select().stream().shuffle(0, blocks=result.file_rows, window=16)
    loader = EpochLoader(dataset, 64, sampler=rows, num_workers=workers)
    assert not reads()
    for epoch in range(2):
        before, found = reads(), []
        for batch in loader:
            found += batch.tolist()
        assert found == list(loader.sampler.stream.epoch(epoch))
        assert len(found) == FILES * ROWS * 3 // 4
        assert set((reads() - before).values()) == {1}
        assert len(list(tmp_path.glob("cache/*/*.shard"))) == 32


def test_a_full_shuffle_is_right_and_warns_of_its_cost(result):
    rows = list(result.select().stream().shuffle(0)[:60])
    with pytest.warns(RuntimeWarning, match=r"blocks=run\.file_rows, window=2"):
        assert RecordDataset(result, itemgetter("row"), cache=4).__getitems__(rows) == rows


def test_datasets_share_a_cache_dir_and_never_each_others_records(result, run, reads, tmp_path):
    other = run(daskdedup.records(write_jsonl(tmp_path / "0.jsonl", row=range(9, 9 + ROWS))))
    found = [RecordDataset(one, cache_dir=tmp_path / "c")[0] for one in (result, other, result)]
    assert (found, reads()) == ([{"row": 0}, {"row": 9}, {"row": 0}], {"0": 2})


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.99])
@pytest.mark.parametrize("zeros", [False, True])
def test_an_entry_that_was_cut_short_is_prepared_again(result, tmp_path, share, zeros):
    RecordDataset(result, cache_dir=tmp_path)[0]
    (entry,) = tmp_path.glob("*/*.shard")
    whole = entry.read_bytes()
    entry.write_bytes(whole[: int(share * len(whole))].ljust(zeros * len(whole), b"\0"))
    assert RecordDataset(result, cache_dir=tmp_path)[1] == {"row": 1}


def test_the_temporary_folder_goes_with_the_dataset_and_a_pickle_makes_its_own(
    result, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    saved = None
    for _ in range(2):
        dataset = pickle.loads(saved) if saved else RecordDataset(result)
        assert dataset[75] == {"row": 75}
        saved = pickle.dumps(dataset)
        assert len(list(tmp_path.iterdir())) == 1
        del dataset
        gc.collect()
        assert not list(tmp_path.iterdir())


@pytest.mark.system
@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("start", "suffix"), [("spawn", "tar"), ("fork", "parquet"), ("fork", "jsonl.zst")]
)
def test_workers_read_from_s3_and_refuse_a_new_upload(s3, run, tmp_path, start, suffix):
    def upload(number, records):
        path = tmp_path / f"{number}.{suffix}"
        if suffix == "tar":
            write_tar(path, {f"{one['id']}.json": one for one in records})
        else:
            write_records(path, records)
        s3.put_file(path, f"bucket/in/{path.name}")

    for number, record in enumerate(NESTED):
        upload(number, [record])
    result = run(daskdedup.records("s3://bucket/in"))
    dataset = RecordDataset(result, itemgetter("meta"), cache=2)
    assert dataset[0] == NESTED[0]["meta"]
    loader = EpochLoader(dataset, None, num_workers=2, multiprocessing_context=start)
    assert list(loader) == [record["meta"] for record in NESTED]
    dataset.__getitems__([5, 6])  # A late worker may have left another file in the cache.
    upload(3, NESTED[:1])
    with pytest.raises(InputError, match=f"s3://bucket/in/3.{suffix} has changed"):
        dataset[3]
