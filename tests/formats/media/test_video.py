import io
import multiprocessing
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import daskdedup
from daskdedup import InputError
from daskdedup.formats.media import video
from tests.media import clip, picture, write_files, write_tar
from tests.models import pixels

# Each frame is as bright as its number says.
COUNTING = [Image.new("RGB", (32, 32), (3 * n + 8,) * 3) for n in range(80)]


def numbers(data, count):
    return [round((np.mean(frame) - 8) / 3) for frame in video.frames(io.BytesIO(data), count)]


@pytest.mark.parametrize(
    ("form", "codec", "options"),
    [
        ("mp4", "libx264", {"g": "12", "bf": "2", "crf": "1"}),
        ("mp4", "libx264", {"g": "250", "crf": "1"}),
        ("matroska", "libx264", {"g": "12", "crf": "1"}),
        ("webm", "libvpx", {"g": "12", "qmax": "4", "b": "1M"}),
        ("avi", "mpeg4", {"g": "12", "qmax": "2", "bf": "2"}),
        ("mpegts", "libx264", {"g": "12", "crf": "1"}),
        ("h264", "libx264", {"g": "12", "crf": "1"}),
    ],
)
def test_frames_are_spread_over_the_clip(form, codec, options):
    found = numbers(clip(COUNTING, form, codec, **options), 4)
    np.testing.assert_allclose(found, [10, 30, 50, 70], atol=1)


def test_a_process_can_fork_after_decoding():
    data, decoded, done = clip(COUNTING), threading.Event(), threading.Event()
    decoder = threading.Thread(target=lambda: (numbers(data, 1), decoded.set(), done.wait()))
    decoder.start(), decoded.wait()
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start(), child.join(60), child.kill(), done.set()
    assert child.exitcode == 0


def test_a_short_clip_repeats_its_frames():
    np.testing.assert_allclose(numbers(clip(COUNTING[::40], crf="1"), 4), [0, 0, 40, 40], atol=1)


def test_a_clip_is_turned_as_a_player_turns_it():
    stored = clip([picture(0).rotate(90, expand=True)], rotation=-90, crf="1")
    (frame,) = video.frames(io.BytesIO(stored), 1)
    assert video.size(io.BytesIO(stored)) == frame.size == (32, 24)
    assert np.abs(np.asarray(frame, int) - picture(0)).mean() < 15


def scenes(seeds, size=(64, 48), **options):
    return clip([picture(seed, size) for seed in seeds for _ in range(6)], **options)


@pytest.fixture(scope="module")
def clips():
    """The second is the first, smaller and in another codec. The third opens as they do."""
    return {
        "a.mp4": scenes([0, 1, 2, 3]),
        "b.avi": scenes([0, 1, 2, 3], (32, 32), form="avi", codec="mpeg4"),
        "c.mp4": scenes([0, 4, 5, 6]),
    }


def as_list(root, clips):
    write_files(root / "my clips", clips)
    (root / "train.csv").write_text("".join(f"my clips/{name} 3\n" for name in clips))
    return root / "train.csv"


def as_table(root, clips):
    pq.write_table(pa.table({"mp4": list(clips.values())}), root / "clips.parquet")
    return root / "clips.parquet"


@pytest.mark.parametrize(
    "make",
    [
        lambda root, clips: write_files(root / "clips", clips),
        lambda root, clips: write_tar(root / "clips.tar", clips),
        as_list,
        as_table,
    ],
    ids=["folder", "tar", "list", "table"],
)
def test_a_copy_of_a_clip_goes_and_one_that_only_opens_alike_stays(make, clips, run, tmp_path):
    result = run(daskdedup.embed(make(tmp_path, clips), pixels).dedup(keep="fidelity:desc"))
    assert list(result.select().stream()) == [0, 2]
    daskdedup.write_report(result, tmp_path / "page.html")
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()


def test_a_lists_label_is_a_column_and_its_path_the_id(clips, run, tmp_path):
    result = run(
        daskdedup.embed(as_list(tmp_path, clips), pixels).dedup(within="label", keep="first")
    )
    result.select().export(tmp_path / "kept.txt")
    assert (tmp_path / "kept.txt").read_text() == "my clips/a.mp4\nmy clips/c.mp4\n"


def test_an_extension_takes_as_many_frames(clips, run, tmp_path):
    root, shown = write_files(tmp_path / "clips", {"a.mp4": clips["a.mp4"]}), []

    def model(images):
        shown.append(len(images))
        return pixels(images)

    first = run(daskdedup.embed(root, model, frames=3, dim=48).dedup())
    write_files(root, clips)
    assert run(daskdedup.embed(root, model, dim=48).extend(first)).select().kept == 2
    assert shown == [3, 6]
    with pytest.raises(InputError, match='frames is "8"'):
        run(daskdedup.embed(root, model, frames=8).extend(first))


def test_an_unreadable_clip_is_an_invalid_row(clips, run, tmp_path):
    noisy = [picture(seed, (64, 48)) for seed in range(50)]
    streamed = clip(noisy, muxing={"movflags": "frag_keyframe+empty_moov"})
    bad = {
        "empty.mp4": b"",
        "cut.mp4": clips["a.mp4"][:600],
        "half.avi": (whole := clip(noisy, "avi", "mpeg4"))[: len(whole) * 2 // 3],
        "playlist.mp4": b"ffconcat version 1.0\nfile a.mp4\n",
    }
    root = write_files(tmp_path / "clips", {**clips, "streamed.mp4": streamed, **bad})
    with pytest.raises(InputError, match=r"cut\.mp4 cannot be read as a clip"):
        run(daskdedup.embed(root, pixels).dedup())
    summary = run(daskdedup.embed(root, pixels, on_invalid="drop").dedup()).summary
    assert [name for name in bad if name not in summary["warnings"][0]] == []
    assert (summary["invalid"], summary["kept"]) == (4, 3)
