"""Models on a GPU. Where there is none, the device "cpu:0" stands in: it is not "cpu" by name."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import daskdedup
from daskdedup import InputError
from daskdedup.embedding import card
from daskdedup.embedding.encoder import Encoder
from daskdedup.embedding.models import find_model, inference
from daskdedup.kernels.gpu.driver import gpu_count
from tests import models
from tests.models import hashed, sentences

THREADS = 5
no_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch without CUDA")


@pytest.fixture(autouse=True)
def unchecked():
    card._fault.cache_clear()
    yield
    card._fault.cache_clear()


class Crowd:
    """Counts how many threads are in a place at once, where each stays for a moment."""

    def __init__(self):
        self.inside, self.most = set(), 0

    def __call__(self, *_):
        self.inside.add(threading.get_ident())
        time.sleep(0.1)
        self.most = max(self.most, len(self.inside))
        self.inside.remove(threading.get_ident())


class Letters(torch.nn.Module):
    """Embeds a text as a weighted count of its bytes."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.rand(256, 8, generator=torch.Generator()))

    def forward(self, texts):
        return torch.stack([self.weights[list(text.encode())].sum(0) for text in texts])


def at_once(model, device, item):
    """Each thread of a worker embeds the item. Gives their encoders."""

    def unit(_):
        encoder = model.encoder(device)
        with inference():
            encoder([encoder.prepare(item)])
        return encoder

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(unit, range(THREADS)))


@pytest.mark.parametrize(("device", "most"), [("cpu", THREADS), ("cpu:0", 2)])
def test_threads_share_one_module_and_take_turns_only_on_a_card(device, most):
    module, calls = Letters(), Crowd()
    module.register_forward_pre_hook(lambda *_: calls())
    encoders = at_once(find_model(module, "text", None), device, "a text")
    assert len(set(map(id, encoders))) == 1
    assert calls.most == most


@pytest.mark.system
def test_every_thread_tokenizes_while_two_run_the_model(tmp_path, monkeypatch):
    from sentence_transformers import SentenceTransformer
    from transformers import BertModel

    model = find_model(models.save_text_model(tmp_path / "bert"), "text", None)
    model.encoder("cpu:0")
    tokenizing = watch(monkeypatch, SentenceTransformer, "preprocess")
    computing = watch(monkeypatch, BertModel, "forward")
    at_once(model, "cpu:0", "a text")
    assert (tokenizing.most, computing.most) == (THREADS, 2)


@pytest.mark.system
def test_every_thread_prepares_images_while_two_run_the_model(tmp_path, monkeypatch):
    from transformers import ViTModel

    from daskdedup.embedding import pretrained

    preparing = watch(monkeypatch, pretrained, "visible")
    computing = watch(monkeypatch, ViTModel, "forward")
    model = find_model(models.save_image_model(tmp_path / "vit"), "image", None)
    at_once(model, "cpu:0", Image.new("RGB", (16, 16)))
    assert (preparing.most, computing.most) == (THREADS, 2)


def watch(monkeypatch, owner, name):
    crowd, function = Crowd(), getattr(owner, name)

    @functools.wraps(function)
    def watched(*given, **named):
        crowd()
        return function(*given, **named)

    monkeypatch.setattr(owner, name, watched)
    return crowd


@pytest.mark.parametrize("hooked", [False, True])
def test_a_call_that_fails_gives_its_turn_back(hooked):
    module = Letters()
    encoder = card.placed(Encoder(module), "cpu:0", module if hooked else None)
    with pytest.raises(AttributeError):
        encoder([None])
    assert card._TURNS._value == 2


@pytest.mark.parametrize(("allocates", "most"), [(True, 2), (False, THREADS)])
def test_a_function_takes_turns_only_if_it_uses_the_card(allocates, most, monkeypatch):
    calls, statistics = Crowd(), {"allocation.all.allocated": 7}
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda: statistics)

    def function(texts):
        calls()
        statistics["allocation.all.allocated"] += allocates
        return hashed(texts)

    model = find_model(function, "text", None)
    model.encoder("cuda")(["the first"])
    at_once(model, "cuda", "a text")
    assert calls.most == most


@no_cuda
def test_a_gpu_that_torch_cannot_use_is_an_error_only_if_it_was_asked_for(tune):
    tune(driver_gpu_count=lambda: 1)
    assert card.place("auto") == "cpu"
    with pytest.raises(InputError, match="cannot use CUDA on this worker"):
        card.place("cuda")


def no_kernel(tensor):
    raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, set this")


@pytest.mark.parametrize(
    ("move", "cause"),
    [(no_kernel, "no kernel image"), (lambda tensor: tensor + 1, "a product is wrong")],
)
def test_a_card_that_torch_calls_available_must_also_compute(move, cause, monkeypatch, tune):
    tune(driver_gpu_count=lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "cuda", move)
    assert card.place("auto") == "cpu"
    with pytest.raises(InputError, match=f"failed its check.*{cause}"):
        card.place("cuda")
    card._fault.cache_clear()
    monkeypatch.setattr(torch.Tensor, "cuda", torch.Tensor.clone)
    assert card.place("auto") == card.place("cuda") == "cuda"


@no_cuda
def test_a_model_that_falls_back_warns_and_says_where_it_ran(tune, client, tmp_path, capsys):
    tune(driver_gpu_count=lambda: 1)
    with pytest.warns(RuntimeWarning, match="the model runs on the CPU.*a CUDA build of torch"):
        daskdedup.embed(sentences(5), Letters()).run(tmp_path / "run", client=client)
    assert "The model ran on cpu\n" in capsys.readouterr().err


def embedded(folder, client, device):
    run = daskdedup.embed(sentences(1500), Letters()).run(folder, client=client, device=device)
    return np.asarray(run.vectors)


def test_a_model_on_a_stand_in_says_so_and_gives_the_cpus_vectors(tune, client, tmp_path, capsys):
    expected = embedded(tmp_path / "cpu", client, "cpu")
    tune(model_place=lambda device: "cpu:0")
    np.testing.assert_array_equal(embedded(tmp_path / "other", client, "auto"), expected)
    assert "The model ran on cpu:0\n" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
class TestOnACard:
    def test_a_module_runs_there_and_gives_the_cpus_vectors(self, client, tmp_path, capsys):
        found = embedded(tmp_path / "cuda", client, "cuda")
        assert "The model ran on cuda\n" in capsys.readouterr().err
        np.testing.assert_allclose(found, embedded(tmp_path / "cpu", client, "cpu"), rtol=1e-5)

    def test_a_function_that_uses_it_takes_turns(self):
        calls = Crowd()
        model = find_model(lambda texts: calls() or torch.ones(1, 2, device="cuda"), "text", None)
        model.encoder("cuda")(["the first"])
        at_once(model, "cuda", "a text")
        assert calls.most == 2
