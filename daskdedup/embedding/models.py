"""Embedding models behind one face: by name, in a folder, or the user's own callable.

Named models load from safetensors, or from PyTorch files with `weights_only`. No code of theirs
is run.
"""

import contextlib
import copy
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from daskdedup.embedding import card
from daskdedup.embedding.encoder import OWN_CODE, Encoder, first_field
from daskdedup.embedding.model_files import folder_content, hub_content
from daskdedup.errors import InputError
from daskdedup.extras import how_to_install
from daskdedup.formats import files
from daskdedup.formats.files import Found
from daskdedup.paths import absolute, is_path

DEFAULTS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
#: The built-in model, which the stage `embedding.signs` runs.
MINHASH = "minhash"
#: The built-in model for copies of an image, which has the weights of the default for images.
IMAGE_COPIES = "dinov2-copies"
_CONFIGS = ("modules.json", "config.json")


@dataclass(frozen=True, eq=False)
class Model:
    """A model that each process loads when it first needs it.

    `name` is what a store records. `identity` changes when the weights do, and is None where
    nothing tells. A named model also has the hash of its `weights` and settings, its `commit` on
    the Hub, and the `former` identity by which release 0.1.0 knew it.
    """

    name: str
    identity: Any
    load: Callable[[str], Encoder]
    weights: str | None = None
    commit: str | None = None
    former: Any = None
    _loaded: dict[str, Encoder] = field(default_factory=dict, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.name, self.identity, self.load, self.weights, self.commit, self.former)

    def encoder(self, device: str) -> Encoder:
        """The model on "cpu" or "cuda"."""
        with self._lock:
            if device not in self._loaded:
                self._loaded.clear()
                self._loaded[device] = self.load(device)
            return self._loaded[device]

    def unload(self) -> None:
        with self._lock:
            self._loaded.clear()


def find_model(given: Any, modality: str | None, version: str | None) -> Model:
    """Find the model for "text", for an "image", or with no modality for other items."""
    if callable(given):
        name = getattr(given, "__qualname__", type(given).__qualname__)
        return Model(name, None if version is None else [name, version], partial(_own, given))
    if modality is None:
        raise InputError(
            "a named model takes strings or Pillow images, and the dataset's items are neither: "
            "give it no transform, name a dict's text with text=, or give a callable as the model"
        )
    name = os.fspath(DEFAULTS[modality] if given is None else given)
    if name == MINHASH and not _configs(name):
        if modality != "text":
            raise InputError("the model minhash finds copies of texts, and the input holds images")
        return Model(MINHASH, [MINHASH], _minhash)
    if name == IMAGE_COPIES and not _configs(name):
        if modality != "image":
            raise InputError(f"the model {name} finds copies of images, and the input holds texts")
        with _loading(name):
            full, commit, _ = _on_hub(DEFAULTS["image"])
            weights = f"{name}:{hub_content(full, commit, bare=True) or commit}"
        return Model(name, [weights], partial(_image_copies, commit), weights)
    with _loading(name):
        if os.path.exists(folder := absolute(name)) or name.startswith(("/", ".", "~")):
            if not (configs := _configs(folder)):
                raise InputError(f"the model {folder} is not a folder with a config.json")
            name, source, revision, config = folder, folder, None, configs[0]
            former, content = [name, files.digest(Found(folder, zarr=True))], folder_content(folder)
        else:
            short, at, asked = name.partition("@")
            source, revision, config = _on_hub(short, asked or None)
            name, former = source + at + asked, [source, revision]
            content = hub_content(source, revision)
    load = partial(_named, source, revision, modality == "text" or config == "modules.json")
    return Model(name, [content] if content else former, load, content, revision, former)


def weights_of(given: Any) -> str | None:
    """The hash of a model's files, if it is named and can be found."""
    with contextlib.suppress(InputError):
        return find_model(given, "image", None).weights if is_path(given) else None
    return None


def is_named(name: str | None) -> bool:
    """Whether a recorded name is enough to load the model again, as a function's is not."""
    return name is not None and (name in (MINHASH, IMAGE_COPIES) or "/" in name)


def _configs(folder: str) -> list[str]:
    return [name for name in _CONFIGS if os.path.isfile(os.path.join(folder, name))]


def _minhash(device: str) -> Encoder:
    from daskdedup.kernels.minhash import signs

    return Encoder(signs)


def _image_copies(revision: str | None, device: str) -> Encoder:
    with _loading(IMAGE_COPIES):
        from daskdedup.embedding import image_copies, pretrained

        model, _ = pretrained.backbone(DEFAULTS["image"], revision, device)
        return card.placed(image_copies.encoder(model), device)


def _on_hub(name: str, revision: str | None = None) -> tuple[str, str, str]:
    """A model's full name, its commit at that revision or the latest, and its configuration."""
    from huggingface_hub import hf_hub_download

    failure = None
    # sentence-transformers lets its own models go by a short name.
    for full in [name] if "/" in name else [f"sentence-transformers/{name}", name]:
        for config in _CONFIGS:
            try:
                path = hf_hub_download(full, config, revision=revision)
                return full, os.path.basename(os.path.dirname(path)), config
            except Exception as error:  # The hub's client and its HTTP library have many kinds.
                failure = error
    asked = f"{name}@{revision}" if revision else name
    raise InputError(
        f'the model "{asked}" is no folder here, and cannot be had from the Hugging Face Hub '
        f"({_brief(failure)}): check its name, or give a folder that holds it"
    )


def _brief(error: BaseException | None) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        ours = ("torch", "transformers", "sentence_transformers", "huggingface_hub")
        if isinstance(error, ModuleNotFoundError) and error.name in ours:
            remedy = how_to_install("embed")
            raise InputError(f"embedding with {name} needs {error.name}: {remedy}") from None
        if "trust_remote_code" in str(error):
            raise InputError(f"the model {name} comes with code. {OWN_CODE}") from None
        raise InputError(f"the model {name} cannot be loaded ({_brief(error)})") from None


def _named(name: str, revision: str | None, whole: bool, device: str) -> Encoder:
    with _loading(name):
        from daskdedup.embedding import pretrained

        load = pretrained.sentence_model if whole else pretrained.image_model
        return load(name, revision, device)


def _own(given: Any, device: str) -> Encoder:
    model = given() if isinstance(given, type) else given
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        return Encoder(model if device == "cpu" else card.in_turn_if_on_card(model))
    # The user's own module keeps its mode and its device.
    module = (copy.deepcopy(model) if model is given else model).to(device).eval()
    if (library := sys.modules.get("sentence_transformers")) and isinstance(
        module, library.SentenceTransformer
    ):
        from daskdedup.embedding import pretrained

        return pretrained.sentence_encoder(module, device)
    return card.placed(Encoder(partial(_forward, module, device), first_field), device)


def _forward(module: Any, device: str, batch: Sequence[Any]) -> Any:
    import torch

    if not isinstance(batch[0], torch.Tensor | np.ndarray):
        return module(batch)
    inputs = torch.stack([torch.as_tensor(item) for item in batch]).to(device)
    weights = next((p for p in module.parameters() if p.is_floating_point()), inputs)
    return module(inputs.to(weights.dtype) if inputs.is_floating_point() else inputs)


class _Inference:
    """Run torch on one thread and without gradients, for the length of a `with` block.

    A worker runs a unit on each core. One thread a unit is faster than sharing a pool, and makes
    the vectors the same on any number of cores.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, 1

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        if (torch := sys.modules.get("torch")) is None:
            yield
            return
        with self._lock:
            # The setting is each thread's own, but a new thread starts from the latest.
            count = torch.get_num_threads()
            self._before = self._before if self._inside else count
            self._inside += 1
            torch.set_num_threads(1)
        try:
            with torch.no_grad():
                yield
        finally:
            with self._lock:
                self._inside -= 1
                torch.set_num_threads(self._before)


inference = _Inference()
