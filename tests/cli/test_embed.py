"""The commands over raw input and stores, with tiny random models saved to folders."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image

import daskdedup
from daskdedup import cli
from daskdedup.kernels.backend import gpu_count
from tests import models
from tests.cases import COMMAND, assert_same, command, decisions, snapshot
from tests.models import LIMIT, prose, sentences, write_images, write_jsonl

TEXTS = [*sentences(40), *sentences(10)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return models.save_text_model(folder / "bert"), models.save_image_model(folder / "vit")


@pytest.fixture
def call(client, capsys, tmp_path, monkeypatch, saved):
    """Run a command line in this process, and give its summary, or its error if it is to fail."""
    monkeypatch.chdir(tmp_path)
    for model in saved:
        Path(model.name).symlink_to(model)
    write_jsonl(Path("in.jsonl"), key=[f"é{n}" for n in range(50)], text=TEXTS, rank=range(50))
    write_images(Path("images"), {"a/1.png": 1, "a/2.png": 1, "b/1.png": 1, "b/2.png": 2})

    def run(line, code=0):
        capsys.readouterr()
        with client.as_current():
            status = cli.run([*line.split(), "--json"])
        out, err = capsys.readouterr()
        assert status == code, err
        return err if code else json.loads(out)

    return run


def array(path):
    return zarr.open_array(path, mode="r")[:]


def source(run):
    return json.loads(Path(run, "manifest.json").read_text())["source"]


def test_a_store_is_plain_zarr_with_the_models_vectors_and_the_ids(call):
    from sentence_transformers import SentenceTransformer

    summary = call("embed in.jsonl --model bert --out store.zarr")
    assert (summary["rows"], summary["truncated"], summary["warnings"]) == (50, 0, [])
    assert sorted(os.listdir("store.zarr")) == ["id", "vectors", "zarr.json"]
    expected = SentenceTransformer("bert").encode(TEXTS)
    np.testing.assert_allclose(array("store.zarr/vectors"), expected, atol=1e-4)
    assert array("store.zarr/id").tolist() == [f"é{n}" for n in range(50)]
    assert zarr.open_group("store.zarr", mode="r").attrs["model"] == os.path.abspath("bert")


def test_raw_input_and_its_store_give_one_result_and_name_the_same_records(call):
    call("dedup in.jsonl --text text --model bert --out one --eps 0 --keep rank:desc")
    call("embed in.jsonl --text text --model bert --out store.zarr")
    call("dedup store.zarr --out two --eps 0 --keep rank:desc")
    one, two = (decisions(daskdedup.open_run(name)) for name in ("one", "two"))
    assert_same(one, two)
    assert np.flatnonzero(~one["keep"]).tolist() == list(range(10))
    assert {**source("one"), "files": None} == {**source("two"), "files": None}
    assert source("two")["files"][0]["path"] == os.path.abspath("store.zarr")
    call("dedup store.zarr --out three --ids rank")
    assert decisions(daskdedup.open_run("three"))["id"].tolist() == list(range(50))


def test_with_long_head_texts_are_truncated_as_the_model_would_and_counted(call):
    from sentence_transformers import SentenceTransformer

    fits = "a " * (LIMIT - 2)
    texts = [fits, fits + "b", fits + "b", "c d " * 5000, " " * 5000 + "e " * 30, " " * 5000 + "f"]
    write_jsonl(Path("long.jsonl"), text=[*texts, "g\ud800"])
    assert call("embed long.jsonl --model bert --long head --out store.zarr")["truncated"] == 4
    expected = SentenceTransformer("bert").encode(texts)
    np.testing.assert_allclose(array("store.zarr/vectors")[:-1], expected, atol=1e-4)
    for given in ("store.zarr", "long.jsonl --model bert --long head"):
        summary = call(f"dedup {given} --out run")
        assert summary["truncated"] == 4
        assert summary["warnings"][-1].startswith(
            f"4 of 7 texts were truncated to the model's {LIMIT} tokens"
        )


def kept(run):
    return list(daskdedup.open_run(run).select().stream())


def test_what_a_model_cannot_read_counts_and_what_it_reads_in_full_keeps_its_vector(call):
    from sentence_transformers import SentenceTransformer

    head, (one, other) = "a " * LIMIT, prose(2, 400)
    long = [head + one, head + other, head + one + " more", f"{head}{one} {other}"]
    unknown = ["a 猫", "a 狗", "a 😀", "a", "b 猫", "a 猫"]
    write_jsonl(Path("long.jsonl"), text=[*long, *unknown])
    summary = call("dedup long.jsonl --model bert --keep first --eps 0.02 --out run")
    assert (kept("run"), summary["truncated"]) == ([0, 1, 3, 4, 5, 6, 7, 8], 4)
    (warning,) = summary["warnings"]
    assert re.match("5 of 10 texts .* unknown .* kept apart.* multilingual", warning)
    found = daskdedup.open_run("run").vectors.compute(scheduler="synchronous")
    plain = SentenceTransformer("bert").encode(["a", "a 猫", "b 猫"])
    np.testing.assert_allclose(found[7], plain[0], atol=1e-4)
    assert found[4] @ found[8] == pytest.approx(plain[1] @ plain[2], rel=1e-3)
    call("dedup long.jsonl --model bert --keep first --eps 0.0001 --long head --out run")
    assert kept("run") == [0, 4, 7, 8]


@pytest.mark.parametrize("long", ["whole", "head", "0.1.0"])
@pytest.mark.system
def test_extend_and_against_read_long_texts_as_the_earlier_run_or_store_did(long, call):
    head, (one, other) = "a " * LIMIT, prose(2, 400)
    write_jsonl(Path("old.jsonl"), id=[0], body=[head + one])
    write_jsonl(Path("new.jsonl"), id=[1, 2], body=[head + one, head + other], title=["a", "b"])
    way, wrong = ("whole", "head") if long == "whole" else ("head", "whole")
    call(f"embed old.jsonl --model bert --long {way} --out old.zarr")
    if long == "0.1.0":
        attributes = zarr.open_group("old.zarr").attrs
        del attributes["way"], attributes["kind"]
    call("dedup old.zarr --eps 0.02 --out old")
    for flag in "--extend old", "--against old", "--against old.zarr":
        summary = call(f"dedup new.jsonl --text body --eps 0.02 {flag} --out new")
        assert summary["removed"] == (1 if long == "whole" else 2)
        error = call(f"dedup new.jsonl --text body --long {wrong} {flag} --out new", 2)
        assert f'was embedded with "{way}"' in error
    call(f"embed new.jsonl --text body --model bert --long {wrong} --out new.zarr")
    assert "in one way" in call("dedup new.zarr --against old --out new")["warnings"][-1]


@pytest.mark.system
def test_copies_sets_the_model_the_eps_and_the_priority_unless_flags_do(call):
    texts = prose(2)
    write_jsonl(Path("in.jsonl"), text=[*texts, texts[0] + " and so on"], n=range(3))
    summary = call("dedup in.jsonl --copies --out run")
    assert (summary["eps"], summary["keep"], source("run")["model"]) == (0.2, "first", "minhash")
    assert kept("run") == [0, 1]
    assert call("dedup in.jsonl --copies --eps 0.001 --out run")["kept"] == 3
    assert call("dedup in.jsonl --copies --count 2 --out run")["kept"] == 2
    assert "minhash" not in call("dedup run --copies --keep n:desc --out again")["seconds"]
    assert kept("again") == [1, 2]
    call("embed in.jsonl --model minhash --out store.zarr")
    assert call("dedup store.zarr --eps 0.2 --search probe --out run")["kept"] == 2
    write_jsonl(Path("test.jsonl"), q=[" ".join(texts[1].split()[20:33])], a=["x"])
    call(
        "dedup in.jsonl --copies --against test.jsonl --against-text q --against-ngram 13 --out run"
    )
    assert kept("run") == [0]
    assert "give that too" in call("dedup in.jsonl --copies --against-ngram 13 --out run", 2)
    assert "holds images" in call("dedup images --model minhash --out run", 2)


@pytest.mark.system
def test_a_run_as_the_input_lends_the_options_that_are_not_given(call):
    def options(line):
        summary = call(f"dedup {line} --out again")
        return [summary[name] for name in ("eps", "keep", "within", "kept")]

    write_jsonl(Path("in.jsonl"), text=prose(2) * 3, part=[0, 0, 0, 0, 1, 1], n=range(6))
    call("dedup in.jsonl --copies --within part --keep n:desc --out run")
    assert options("run") == options("run --copies") == [0.2, "n:desc", "part", 4]
    assert options("run --text text") == [0.2, "n:desc", "part", 4]
    assert source("again")["model"] == "minhash"
    assert options("run --eps 0.21") == [0.21, "n:desc", "part", 4]
    assert options("run --within= --keep first") == [0.2, "first", None, 2]
    assert options("run --model bert")[:3] == [0.05, "n:desc", "part"]
    assert call("dedup run --count 5 --out sized")["kept"] == 5
    assert options("sized --copies --keep first")[1:] == ["first", "part", 5]
    assert options("sized --eps 0.1") == [0.1, "n:desc", "part", 4]
    held = call("dedup run --against in.jsonl --out again")
    assert held["references"][0]["eps"] == 0.2


@pytest.mark.parametrize("name", ["new.jsonl", "new.csv"])
def test_extend_embeds_the_column_that_the_earlier_run_did(call, name):
    texts = prose(3)
    write_jsonl(Path("in.jsonl"), body=texts[:2], title=["a", "b"])
    write_jsonl(Path("new.jsonl"), body=texts[1:], title=["c", "d"])
    Path("new.csv").write_text(f"body,title\n{texts[1]},c\n{texts[2]},d\n")
    call("dedup in.jsonl --text body --copies --out run")
    call(f"dedup {name} --extend run --out more")
    assert kept("more") == [0, 1, 3]
    assert 'no column "v"' in call(f"dedup {name} --vectors v --extend run --out more", 2)


def test_a_store_is_embedded_again_only_for_another_model(call):
    call("embed in.jsonl --model minhash --ids key --out store")
    summary = call("dedup store --copies --out run")
    assert (kept("run"), "minhash" in summary["seconds"]) == (list(range(40)), False)
    call("dedup store --model bert --eps 0.00001 --keep rank:desc --out other")
    assert (kept("other"), Path(source("other")["model"]).name) == (list(range(10, 50)), "bert")


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("in.jsonl --text n", 'column "n" holds numbers'),
        ("in.jsonl --text text --text meta.good", 'column "meta.good" holds booleans'),
        ("in.jsonl --roles user", "the first rows of ['text'] hold none"),
        ("in.jsonl --long head", "long (--long) has no effect, since minhash"),
        ("papers", "each line of the 2 text files is a row"),
        ("papers/0.txt", None),
        ("in.jsonl --text chat --text text --roles user", None),
    ],
)
def test_texts_that_are_not_read_as_the_flags_suggest_get_a_warning(call, flags, warning):
    texts, meta = prose(2), [{"good": True}, {"good": False}]
    chats = [[{"role": "user", "content": text}] for text in texts]
    write_jsonl(Path("in.jsonl"), text=texts, n=[1, 2], meta=meta, chat=chats)
    Path("papers").mkdir()
    for n, text in enumerate(texts):
        Path(f"papers/{n}.txt").write_text(text)
    warnings = call(f"dedup {flags} --copies --out run")["warnings"]
    assert [warning in one for one in warnings] == [True] * bool(warning)


@pytest.mark.parametrize("eps", [[], ["--eps", "0.2"]])
def test_the_eps_of_copies_is_not_applied_to_cosines_in_silence(call, client, capsys, eps):
    with client.as_current():
        line = "dedup in.jsonl --copies --model bert --out run --dry-run"
        assert cli.run([*line.split(), *eps]) == 0
    assert ("cosine above 0.8" in capsys.readouterr().err) == (not eps)


def test_a_missing_column_is_traced_to_a_nested_field_of_its_name(call):
    write_jsonl(Path("in.jsonl"), doc=[{"body": text, "size": 1} for text in prose(2)])
    assert 'give "doc.body"' in call("dedup in.jsonl --copies --text body --out run", 2)
    line = "dedup in.jsonl --copies --text doc.body --keep size:desc --out run"
    assert 'give "doc.size"' in call(line, 2)


def test_a_chat_is_its_turns_without_the_systems_unless_roles_say(call):
    system = {"role": "system", "content": prose(1, 900)[0]}
    asks = [{"role": "user", "content": text} for text in prose(2, seed=1)]
    answers = [{"role": "assistant", "content": text} for text in prose(2, seed=2)]
    chats = [[system, asks[ask], answers[answer]] for ask, answer in ((0, 0), (1, 1), (0, 1))]
    write_jsonl(Path("in.jsonl"), messages=chats)
    for flags, rows in ("", [0, 1, 2]), ("--roles user", [0, 1]), ("--roles system,user", [0]):
        call(f"dedup in.jsonl --copies {flags} --out run")
        assert kept("run") == rows
    call("dedup run --model bert --out other")
    assert source("other")["way"]["roles"] == ["system", "user"]
    assert "leave it out" in call("dedup in.jsonl --roles user --extend run --out new", 2)


def test_images_are_embedded_without_a_random_pooler_and_keep_their_labels(call):
    import transformers

    Path("images/b/3.jpg").write_text("not a picture")
    summary = call("embed images --model vit --out store.zarr")
    assert (summary["invalid"], "b/3.jpg" in summary["warnings"][0]) == (1, True)
    inputs = transformers.AutoImageProcessor.from_pretrained("vit")(
        Image.open("images/b/2.png"), return_tensors="pt"
    )
    hidden = transformers.AutoModel.from_pretrained("vit")(**inputs).last_hidden_state
    np.testing.assert_allclose(array("store.zarr/vectors")[3], hidden[0, 0].detach(), atol=1e-3)
    assert array("store.zarr/label").tolist() == list("aabbb")
    shutil.move("images", "elsewhere")
    assert "b/3.jpg is not an image" in call("dedup store.zarr --out run", 2)
    assert call("dedup store.zarr --out run --eps 0 --within label --on-invalid drop")["kept"] == 3
    assert source("run")["records"]["root"] == os.path.abspath("images")


def test_images_and_prose_need_no_flags_but_lines_of_numbers_are_vectors(call, tune):
    tune(default_models={"text": "bert", "image": "vit"})
    Path("images/labels.csv").write_text("name,label\n")
    Path("prose.txt").write_text("\n".join(TEXTS))
    Path("numbers.txt").write_text("[1.0, 0.0]\n[0.0, 1.0]\n[-1.0, 0.0]\n")
    for given, kept, model in (("images", 2, "vit"), ("prose.txt", 40, "bert")):
        assert call(f"dedup {given} --out run --eps 0")["kept"] == kept
        assert source("run")["model"] == os.path.abspath(model)
    assert call("dedup numbers.txt --out run")["kept"] == 3
    assert source("run")["model"] is None


def test_a_finished_store_is_left_alone_and_a_damaged_one_is_named_and_mended(call):
    line = "embed in.jsonl --model bert --out store.zarr"
    call(line)
    before = snapshot("store.zarr")
    assert "embed" not in call(line)["seconds"]
    for chunk in ("vectors/c.0.0", "id/c.0"):
        Path("store.zarr", chunk).unlink()
        assert f"{chunk} is missing; run the store's" in call("dedup store.zarr --out run", 2)
        call(line)
        assert snapshot("store.zarr") == before


def test_a_store_is_replaced_whole_and_outlives_a_failed_attempt(call):
    call("embed images --model vit --out store.zarr")
    before = snapshot("store.zarr")
    call("embed in.jsonl --model bert --dim 3 --out store.zarr", 2)
    assert snapshot("store.zarr") == before
    call("embed in.jsonl --model bert --dtype float16 --out store.zarr")
    assert sorted(os.listdir("store.zarr")) == ["id", "vectors", "zarr.json"]
    assert array("store.zarr/vectors").dtype == np.float16


def test_a_store_can_lie_behind_a_url(call, tmp_path):
    url = f"memory://{tmp_path.name}/store.zarr"
    call(f"embed in.jsonl --model bert --out {url}")
    assert call(f"dedup {url} --out run --eps 0 --keep rank")["kept"] == 40


def test_changed_records_are_not_read_as_the_stores_columns(call):
    call("embed in.jsonl --model bert --out store.zarr")
    write_jsonl(Path("in.jsonl"), text=TEXTS, rank=range(50, 0, -1))
    assert "have moved or changed" in call("dedup store.zarr --out run --keep rank", 2)
    assert "in.jsonl has moved or changed" in call("dedup store.zarr --out run")["warnings"][0]


def test_stores_are_read_as_one_only_if_one_model_made_them(call):
    write_jsonl(Path("more.jsonl"), key=["x"], text=TEXTS[-11:-10], rank=[-1])
    call("embed in.jsonl --model bert --out stores/1.zarr")
    call("embed more.jsonl --model bert --out stores/2.zarr")
    call("dedup stores --out run --eps 0 --keep rank")
    assert decisions(daskdedup.open_run("run"))["duplicate_of"][39] == 50
    assert len(source("run")["records"]["files"]) == 2
    call("embed images --model vit --out stores/3.zarr")
    assert "cannot be compared" in call("dedup stores --out run", 2)


def test_a_store_is_a_reference_only_for_its_own_models_vectors(call):
    call("embed in.jsonl --model bert --out store.zarr")
    assert call("dedup in.jsonl --model bert --against store.zarr --out run")["kept"] == 0
    assert "cannot be compared" in call("dedup images --model vit --against store.zarr --out b", 2)


def test_new_weights_in_a_models_folder_are_noticed(call):
    line = f"embed in.jsonl --model {models.save_text_model(Path('own'))} --out store.zarr"
    call(line)
    before = array("store.zarr/vectors")
    models.save_text_model(Path("own"), seed=1)
    call(line)
    assert not np.allclose(array("store.zarr/vectors"), before)


def test_a_sentence_transformer_object_is_a_model(call, client):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("bert")
    pairs = [(text, 0) for text in TEXTS]
    run = daskdedup.embed(pairs, model).run("run", client=client, progress=False)
    found = run.vectors.compute(scheduler="synchronous")
    np.testing.assert_allclose(found, model.encode(TEXTS), atol=1e-4)


@pytest.mark.parametrize(("model", "given"), [("bert", "in.jsonl"), ("vit", "images")])
def test_weights_that_are_a_pickled_call_are_refused_and_not_run(model, given, call):
    class Call:
        def __reduce__(self):
            return os.mkdir, ("was-run",)

    shutil.copytree(model, "own", ignore=shutil.ignore_patterns("*.safetensors"))
    Path("own/pytorch_model.bin").write_bytes(pickle.dumps(Call(), protocol=2))
    assert "cannot be loaded" in call(f"embed {given} --model own --out store.zarr", 2)
    assert not Path("was-run").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed in.jsonl --model bert --out images", "holds something else"),
        ("embed in.jsonl --model bert --out in.jsonl", "is a file"),
        ("embed images --model vit --out images/out", "would be a class"),
        ("embed images in.jsonl --model vit --out out", "an image folder comes alone"),
        ("embed images --model bert --out out", "give a model for images"),
        ("embed in.jsonl --model vit --out out", "model"),
        ("embed in.jsonl --model bert --dim 3 --out out", "returned 16 values"),
        ("embed nothing --model bert --out out", "no such file"),
        ("dedup in.jsonl --out out", "--text"),
        ("dedup in.jsonl --text text --vectors v --out out", "give one"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(line, message, call):
    before = sorted(Path().rglob("*"))
    assert message in call(line, 2)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("name", ["thesis.partial", "lease/flat.pdf", "lease"])
def test_a_users_folder_is_not_taken_for_an_empty_one(name, call):
    (own := Path("out", name)).parent.mkdir(parents=True)
    own.write_text("mine")
    assert "holds something else" in call("embed in.jsonl --model bert --out out", 2)
    assert [path for path in Path("out").rglob("*") if path.is_file()] == [own]


def test_a_dry_run_gives_the_shape_and_writes_nothing(call):
    summary = call("embed in.jsonl --text text --text key --model bert --out out --dry-run")
    assert (summary["rows"], summary["width"], Path("out").exists()) == (50, 32, False)


def test_a_missing_extra_names_the_command_that_installs_it(call, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert 'pip install ".[embed]"' in call("embed in.jsonl --model bert --out out", 2)


@pytest.mark.system
def test_opening_an_npy_file_imports_nothing_for_embedding(tmp_path):
    np.save(tmp_path / "in.npy", np.eye(3))
    program = """if True:
        import sys
        from daskdedup.cli import dedup, inputs
        from daskdedup.verbs.read import open_input
        flags = dict.fromkeys(inputs._FLAGS) | {"on_invalid": "error"}
        assert open_input(inputs.take_input(flags, ("in.npy",))._input).rows == 3
        assert not {"pyarrow", "zarr", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
@pytest.mark.parametrize("given", ["in.jsonl --model bert", "images --model vit"])
def test_a_gpu_gives_the_cpus_vectors(given, call):
    for device in ("cpu", "cuda"):
        call(f"embed {given} --device {device} --out {device}.zarr")
    np.testing.assert_allclose(array("cuda.zarr/vectors"), array("cpu.zarr/vectors"), atol=0.05)


@pytest.mark.system
def test_a_killed_embed_is_no_input_and_goes_on_with_other_workers(call, tmp_path):
    write_jsonl(Path("many.jsonl"), text=sentences(20_000))
    line = ["embed", "many.jsonl", "--model", "bert", "--batch-size", "8", "--out"]
    with subprocess.Popen([*COMMAND, *line, "killed.zarr"]) as process:
        while len(marks := list(Path().glob("killed.zarr/work/stages/embed-*/done/[0-9]*"))) < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert "is unfinished" in call("dedup killed.zarr --out run", 2)
    # A link keeps a mark's file, so that a count of 2 shows that it has not been replaced.
    os.link(marks[0], "mark")
    with subprocess.Popen([*COMMAND, *line, "killed.zarr", "--workers", "2"]) as process:
        while not list(Path().glob("killed.zarr/work/stages/embed-*/done/30")):
            assert process.poll() is None
            time.sleep(0.01)
        assert os.stat("mark").st_nlink == 2
    assert process.returncode == 0
    call(" ".join([*line, "whole.zarr"]))
    np.testing.assert_array_equal(array("killed.zarr/vectors"), array("whole.zarr/vectors"))


@pytest.mark.system
def test_the_default_text_model_finds_a_rewording(tmp_path):
    texts = ["The cat sat on the mat.", "A cat was sitting on the mat.", "Stocks fell on Monday."]
    path = write_jsonl(tmp_path / "in.jsonl", text=texts)
    options = "--text", "text", "--eps", 0.15, "--keep", "first"
    done = command("dedup", path, "--out", tmp_path / "run", *options)
    assert done.returncode == 0, done.stderr
    assert decisions(daskdedup.open_run(tmp_path / "run"))["duplicate_of"].tolist() == [-1, 0, -1]


@pytest.mark.system
def test_the_default_image_model_finds_a_shrunken_jpeg(call):
    Path("photos").mkdir()
    fractal = Image.effect_mandelbrot((400, 400), (-2, -1.5, 1, 1.5), 50)
    fractal.save("photos/1.png")
    fractal.resize((300, 300)).save("photos/2.jpg", quality=90)
    Image.radial_gradient("L").save("photos/3.png")
    Image.linear_gradient("L").resize((3, 1)).save("photos/4.png")
    call("dedup photos --out run --eps 0.1 --keep first")
    assert decisions(daskdedup.open_run("run"))["duplicate_of"].tolist() == [-1, 0, -1, -1]


@pytest.mark.system
def test_a_short_name_is_recorded_in_full(call):
    summary = call("embed in.jsonl --model all-MiniLM-L6-v2 --out store.zarr --dry-run")
    assert summary["model"] == "sentence-transformers/all-MiniLM-L6-v2"
