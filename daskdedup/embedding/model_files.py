"""A model's content: a hash of the files that decide its vectors, in a folder or on the Hub.

Only files that loading reads are counted, so a README, an ONNX copy or a trainer's checkpoints
change nothing, and a cached download has the content of the whole repository.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import xxhash

from daskdedup.formats import files
from daskdedup.formats.files import Found

#: Gives the local path of one of a model's files; None if it has no such file.
_Fetch = Callable[[str], str | None]

# Loading takes the first of these that is there. An index lists the shards.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTERS = ("adapter_model.safetensors", "adapter_model.bin")
_SETTINGS = (
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "router_config.json",
    "adapter_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
)
# What stands in for a tokenizer.json.
_VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
# Settings that say only where and with what the model was saved.
_INCIDENTAL = ("transformers_version", "__version__", "_name_or_path", "name_or_path")
_LISTING_SECONDS = 10


def folder_content(folder: str) -> str | None:
    def fetch(name: str) -> str | None:
        return path if os.path.isfile(path := os.path.join(folder, name)) else None

    return _content(fetch, bare=False)


def hub_content(name: str, commit: str, bare: bool = False) -> str | None:
    """This downloads what loading would. A `bare` model has no tokenizer or image processor."""
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import EntryNotFoundError

    listed = None
    with contextlib.suppress(Exception):  # The hub's client and its HTTP library have many kinds.
        listing = model_info(name, revision=commit, timeout=_LISTING_SECONDS).siblings
        listed = listing and {one.rfilename for one in listing}

    def fetch(cached: bool, file: str) -> str | None:
        if listed:
            return hf_hub_download(name, file, revision=commit) if file in listed else None
        with contextlib.suppress(EntryNotFoundError):
            return hf_hub_download(name, file, revision=commit, local_files_only=cached)
        return None

    # With no network, each request for a file that does not exist would wait and try again.
    return _content(partial(fetch, True), bare) or _content(partial(fetch, False), bare)


def _content(fetch: _Fetch, bare: bool) -> str | None:
    """None if no weights are found under their usual names."""
    hashes: dict[str, str] = {}
    folders, weighted = [""], False

    def take(name: str) -> Any:
        """Hash a file if it is there. Gives the value of a JSON file, and True for any other."""
        if (path := fetch(name)) is None:
            return None
        if not name.endswith(".json"):
            hashes[name] = _file_hash(path, files.digest(Found(path)))
            return True
        with open(path, "rb") as file:
            value = json.load(file)
        if isinstance(value, dict):
            value = {key: one for key, one in value.items() if key not in _INCIDENTAL}
        hashes[name] = xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
        return value

    for folder in folders:
        found = {name: take(folder + name) for name in ("config.json", *_SETTINGS * (not bare))}
        for name in () if bare or found["tokenizer.json"] else _VOCABULARIES:
            take(folder + name)
        for names in _WEIGHTS, _ADAPTERS * bool(found.get("adapter_config.json")):
            weights = next(filter(None, (take(folder + name) for name in names)), None)
            weighted |= bool(weights)
            for shard in set(weights["weight_map"].values()) if isinstance(weights, dict) else ():
                take(folder + shard)
        inner = [module["path"] for module in found.get("modules.json") or ()]
        inner += (found.get("router_config.json") or {}).get("types", ())
        paths = (os.path.normpath(folder + name) + "/" for name in inner)
        folders += [path for path in paths if path != "./" and path not in folders]
    return xxhash.xxh3_128_hexdigest(repr(sorted(hashes.items())).encode()) if weighted else None


@lru_cache(maxsize=256)
def _file_hash(path: str, stamp: str) -> str:
    kind: Any = xxhash.xxh3_128
    with open(path, "rb") as file:
        return str(hashlib.file_digest(file, kind).hexdigest())
