"""`dedup` on photographs and clips, with the real models."""

import json
from pathlib import Path

import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ImageOps

import daskdedup
from daskdedup import cli
from daskdedup.training import ImageFolder
from tests.media import clip, encoded, photograph, tagged, write_files, write_tar

pytestmark = pytest.mark.system


@pytest.fixture
def call(client, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with client.as_current():
            status = cli.run(line.split())
        out, err = capsys.readouterr()
        assert status == 0, err
        return out

    return run


@pytest.fixture(scope="module")
def files():
    china, flower = photograph(0), photograph(1)
    copies = {
        "a-small": china.reduce(2),
        "b-cropped": china.crop((64, 43, 576, 384)),
        "c-grey": ImageOps.mirror(china.convert("L")),
        "d-bars": ImageOps.pad(china, (640, 640)),
        "x-china": china,
        "y-flower": flower,
    }
    turned = encoded(china.rotate(90, expand=True), "JPEG", quality=90, exif=tagged(6))
    return {"0.jpg": turned} | {
        f"{n}.jpg": encoded(i, "JPEG", quality=90) for n, i in copies.items()
    }


def kept(run):
    daskdedup.open_run(run).select().export(f"{run}.txt")
    return [Path(name).stem for name in Path(f"{run}.txt").read_text().splitlines()]


def test_copies_keeps_the_originals_in_a_folder_in_tars_and_in_parquet(call, files):
    write_files(Path("photos"), files), write_tar(Path("00000.tar"), files)
    images = [{"bytes": data, "path": None} for data in files.values()]
    table = {"id": list(files), "image": images, "text": ["a caption"] * len(files)}
    pq.write_table(pa.table(table), "train.parquet")
    for number, source in enumerate(("photos", "00000.tar", "train.parquet")):
        assert "--copies" not in call(f"dedup {source} --copies --out run{number}")
        assert kept(f"run{number}") == ["x-china", "y-flower"]
    assert "embed" not in json.loads(call("dedup run1 --copies --eps 0 --out o --json"))["seconds"]


def test_the_defaults_find_a_turned_copy_and_name_copies(call, files):
    three = {name: files[name] for name in ("0.jpg", "x-china.jpg", "y-flower.jpg")}
    write_tar(Path("00000.tar"), three)
    printed = call("dedup 00000.tar --eps 0.02 --keep first --out run")
    assert kept("run") == ["0", "y-flower"]
    assert "wider eps" in printed
    assert "--copies" in printed


def test_copies_compares_all_that_pillow_can_open(call, files):
    small = photograph(0).reduce(2)
    others = {f"x/{n}.{n}": encoded(small, kind) for n, kind in (("gif", "GIF"), ("avif", "AVIF"))}
    others |= {"x/only.jfif": files["y-flower.jpg"], "loose.jpg": files["c-grey.jpg"]}
    root = write_files(Path("photos"), {"x/x-china.jpg": files["x-china.jpg"], **others})
    pillow_heif.from_pillow(small).save(root / "x/phone.heic")
    call("dedup photos --copies --out run")
    assert (daskdedup.open_run("run").summary["rows"], kept("run")) == (6, ["only", "x-china"])
    assert "2 files" in call("export run clean --dataset --copy")
    assert len(ImageFolder("photos", subset=daskdedup.open_run("run").select())) == 2
    with pytest.warns(RuntimeWarning, match="lacks 1 of the kept images"):
        assert list(daskdedup.open_run("run").select().stream(ImageFolder("photos"))) == [0]
    small.save(root / "x/new.gif")
    extended = json.loads(call("dedup photos --extend run --out more --json"))
    assert (extended["rows"], extended["kept"]) == (7, 2)


def test_a_list_of_clips_needs_no_flag(call):
    for number in range(2):
        frames = [photograph(number).crop((9 * n, 0, 9 * n + 480, 360)) for n in range(12)]
        small = clip([frame.reduce(2) for frame in frames], "avi", "mpeg4")
        write_files(Path("clips"), {f"{number}-small.avi": small, f"{number}.mp4": clip(frames)})
    Path("list.txt").write_text("".join(f"{path} 0\n" for path in sorted(Path("clips").iterdir())))
    call("dedup list.txt --copies --out copies"), call("dedup list.txt --frames 2 --out plain")
    assert kept("copies") == ["0", "1"]
    assert sorted(name[0] for name in kept("plain")) == ["0", "1"]
