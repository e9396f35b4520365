"""Named models are known by their content, and none runs with random weights."""

import json
import shutil
from pathlib import Path

import pytest

import daskdedup
from daskdedup.embedding import write_store as writing
from daskdedup.embedding.items import open_records
from daskdedup.embedding.job import open_job
from daskdedup.embedding.model_files import folder_content
from daskdedup.embedding.models import DEFAULTS, find_model
from daskdedup.errors import InputError
from daskdedup.execute.clusters.choice import Where
from daskdedup.store.manifest import fingerprint
from tests.formats.inputs import write
from tests.models import save_text_model, sentences, write_jsonl

FILES = {
    "config.json": '{"size": 1, "transformers_version": "5.0"}',
    "modules.json": '[{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}]',
    "model.safetensors.index.json": '{"weight_map": {"a": "model-1.safetensors"}}',
    "model-1.safetensors": "weights",
    "vocab.txt": "a",
    "1_Pooling/config.json": '{"mode": "mean"}',
    "2_Dense/pytorch_model.bin": "weights",
}


@pytest.mark.parametrize(
    ("name", "content", "counts"),
    [
        ("model-1.safetensors", "others!", True),
        ("2_Dense/pytorch_model.bin", "others!", True),
        ("1_Pooling/config.json", '{"mode": "cls"}', True),
        ("vocab.txt", "b", True),
        ("config.json", '{"transformers_version": "5.1",\n "size": 1}', False),
        ("README.md", "Now with a licence.", False),
        ("onnx/model.onnx", "a copy", False),
        ("checkpoint-500/model.safetensors", "older", False),
    ],
)
def test_only_files_that_decide_the_vectors_are_a_models_content(tmp_path, name, content, counts):
    for folder, own in ("a", FILES), ("b", {**FILES, name: content}):
        for path, text in own.items():
            write(tmp_path / folder / path, text)
    assert (folder_content(f"{tmp_path}/a") != folder_content(f"{tmp_path}/b")) == counts


@pytest.fixture
def embed(client, tmp_path, monkeypatch):
    """Writes a store of 12 texts. The model `./bert` has a copy, `./copy`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(save_text_model(Path("bert")), "copy")
    for name in "old", "new":
        write_jsonl(Path(f"{name}.jsonl"), id=[f"{name}{n}" for n in range(12)], text=sentences(12))

    def write_store(model, out):
        return writing.write_store(daskdedup.embed("old.jsonl", model)._input, out, Where(client))

    return write_store


@pytest.mark.system
def test_vectors_are_compared_only_if_the_weights_are_the_same(embed, run):
    embed("./bert", "1.zarr")
    run(daskdedup.embed("old.jsonl", "./bert").dedup(eps=1e-5), "first")
    save_text_model(Path("bert"), seed=1)
    embed("./bert", "2.zarr")
    embed("./copy", "3.zarr")
    for model in "./bert", None:
        new = daskdedup.embed("new.jsonl", model)
        for pipeline in new.against("1.zarr"), new.against("first"), new.extend("first"):
            with pytest.raises(InputError, match="weights or settings changed"):
                run(pipeline)
    for pipeline in (
        daskdedup.read(["1.zarr", "2.zarr"]),
        daskdedup.read("1.zarr").against("new.jsonl"),
    ):
        with pytest.raises(InputError, match="weights or settings changed"):
            run(pipeline)
    new = daskdedup.embed("new.jsonl", "./copy")
    assert run(new.against("1.zarr", eps=1e-5)).summary["removed"] == 12
    assert run(new.extend("first")).summary["removed"] == 12
    assert run(daskdedup.read(["1.zarr", "3.zarr"]).dedup(eps=1e-5)).summary["removed"] == 12
    for model, again in ("./copy", False), (Path("bert").absolute().as_posix(), True):
        assert ("embed" in run(daskdedup.read("1.zarr").embed(model)).summary["seconds"]) == again


@pytest.mark.system
def test_a_new_readme_or_a_new_place_embeds_nothing_again(embed, run):
    pipeline = daskdedup.embed("old.jsonl", "./bert")
    embed("./bert", "store")
    run(pipeline, "run")
    Path("bert/README.md").write_text("Now with a licence.")
    assert "embed" not in embed("./bert", "store")["seconds"]
    assert "embed" not in run(pipeline, "run").summary["seconds"]
    shutil.rmtree("bert")
    assert "embed" not in embed("./copy", "store")["seconds"]
    assert run(daskdedup.embed("new.jsonl").against("store", eps=1e-5)).summary["removed"] == 12


@pytest.mark.system
def test_a_store_that_recorded_only_a_name_is_reused_and_compared_by_it(embed, run):
    from daskdedup.formats import files

    embed("./bert", "store")
    given = daskdedup.embed("old.jsonl", "./bert")._input
    source, folder = open_records(given), str(Path("bert").absolute())
    items, _, *rest = open_job(source, given.recipe).identity
    identity = [items, [folder, files.digest(files.Found(folder, zarr=True))], *rest]
    described = json.loads(Path("store/zarr.json").read_text())
    key = fingerprint(identity, [["id", source.ids.identity, ["id"]]])
    described["attributes"] |= {"way": None, "key": key}
    described["attributes"].pop("content_key", None)
    Path("store/zarr.json").write_text(json.dumps(described))
    assert "embed" not in embed("./bert", "store")["seconds"]
    assert run(daskdedup.embed("new.jsonl").against("store", eps=1e-5)).summary["removed"] == 12
    with pytest.raises(InputError, match="cannot be compared"):
        run(daskdedup.embed("new.jsonl", "./copy").against("store"))


@pytest.mark.system
@pytest.mark.parametrize(
    ("renamed", "refused"), [("encoder.layer.0.output", True), ("", True), ("pooler", False)]
)
def test_a_text_model_that_lacks_weights_is_refused(embed, renamed, refused):
    from safetensors.numpy import load_file, save_file

    weights = load_file("copy/model.safetensors")
    own = {f"own{n}" if k.startswith(renamed) else k: v for n, (k, v) in enumerate(weights.items())}
    save_file(own, "bert/model.safetensors", {"format": "pt"})
    if refused:
        with pytest.raises(InputError, match=r"lacks weights.*trust_remote_code=True"):
            embed("./bert", "store")
    else:
        assert embed("./bert", "store")["rows"] == 12


@pytest.mark.system
def test_a_model_that_is_only_its_own_code_says_how_to_pass_it(embed):
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    Path("bert/config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    Path("bert/own.py").write_text("open('was-run', 'w')")
    with pytest.raises(InputError, match="give that object as the model"):
        embed("./bert", "store")
    assert not Path("was-run").exists()


@pytest.mark.system
def test_a_hub_model_is_the_same_at_a_revision_and_in_a_folder():
    from huggingface_hub import hf_hub_download

    latest = find_model(name := DEFAULTS["text"], "text", None)
    pinned = find_model(f"all-MiniLM-L6-v2@{latest.commit}", "text", None)
    folder = find_model(Path(hf_hub_download(name, "modules.json")).parent, "text", None)
    assert pinned.name == f"{name}@{latest.commit}"
    assert latest.identity == pinned.identity == folder.identity
    assert pinned.encoder("cpu")(["a"]).shape == (1, 384)
