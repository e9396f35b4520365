import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from daskdedup.ingest.source import open_source
from tests.formats.arrays.test_arrays import Trap
from tests.formats.inputs import IDS, VECTORS, assert_reads, assert_refused, vectors_of

TENSOR = torch.from_numpy(VECTORS)
TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("save", "name"), [(save_file, "a.safetensors"), (torch.save, "a.pt")])
def test_every_type_of_tensor_is_read_with_its_ids(tmp_path, dtype, save, name):
    tensor = (30 * TENSOR).to(dtype)
    save({"features": tensor, "ids": torch.arange(5, 17)}, tmp_path / name)
    assert_reads(tmp_path / name, tensor.double().numpy(), list(range(5, 17)))


@pytest.mark.parametrize("dtype", TYPES[:4])
def test_a_tensor_in_memory_is_read_even_if_it_has_a_gradient(dtype):
    tensor = TENSOR.to(dtype, copy=True).requires_grad_()
    np.testing.assert_array_equal(vectors_of(open_source(tensor)), tensor.detach().double().numpy())


@pytest.mark.parametrize(
    "tensor",
    [TENSOR, TENSOR.T, TENSOR[2:9:3, 1:], TENSOR.T[1:, ::2], torch.nn.Parameter(TENSOR)],
    ids=range(5),
)
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_saved_view_is_read_as_torch_reads_it(tmp_path, tensor, protocol):
    torch.save(tensor, tmp_path / "a.pt", pickle_protocol=protocol)
    assert_reads(tmp_path / "a.pt", tensor.detach().numpy())


def test_a_list_beside_the_tensor_is_a_column(tmp_path):
    torch.save({"embeddings": TENSOR, "ids": IDS, "notes": {"eps": 0.1}}, tmp_path / "a.pt")
    assert_reads(tmp_path / "a.pt", VECTORS, IDS)


def test_a_state_dict_is_read(tmp_path):
    torch.save(torch.nn.Embedding.from_pretrained(TENSOR).state_dict(), tmp_path / "a.pth")
    assert_reads(tmp_path / "a.pth")


@pytest.mark.parametrize("zipped", [True, False])
def test_other_objects_are_refused_and_never_unpickled(tmp_path, zipped):
    content = {"embeddings": TENSOR, "more": Trap(tmp_path / "sprung")}
    torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert_refused(tmp_path / "a.pt", "never loaded")
    assert not (tmp_path / "sprung").exists()


def test_a_list_of_tensors_is_refused_with_the_way_out(tmp_path):
    torch.save(list(TENSOR), tmp_path / "a.pt")
    assert_refused(tmp_path / "a.pt", "torch.stack")


def test_a_tensor_that_claims_more_values_than_are_stored_is_refused(tmp_path):
    torch.save(torch.ones(1, 4).expand(10**12, 4), tmp_path / "a.pt")
    assert_refused(tmp_path / "a.pt", "cannot hold (1000000000000, 4)")


def test_settings_beside_a_tensor_and_attributes_on_it_are_passed_over(tmp_path):
    tensor = TENSOR.clone()
    tensor.note = "x"
    settings = [torch.float16, tensor.device, tensor.shape, {1}, b"\xff"]
    torch.save({"embeddings": tensor, "settings": settings}, tmp_path / "a.pt")
    assert_reads(tmp_path / "a.pt")


@pytest.mark.parametrize(("first", "kind"), [(2**63, int), (2**70, str)])
def test_listed_ids_beyond_int64_lose_no_digit(tmp_path, first, kind):
    ids = list(range(first, first + 12))
    torch.save({"embeddings": TENSOR, "ids": ids}, tmp_path / "a.pt")
    assert_reads(tmp_path / "a.pt", VECTORS, list(map(kind, ids)))


def test_listed_ids_of_mixed_types_are_refused(tmp_path):
    torch.save({"embeddings": TENSOR, "ids": [1, *IDS[1:]]}, tmp_path / "a.pt")
    assert_refused(tmp_path / "a.pt", "all integers or all strings")


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_unsigned_ids_are_read_from_a_view(tmp_path, dtype):
    ids = np.iinfo(dtype).max - np.arange(30, dtype=dtype)
    torch.save({"embeddings": TENSOR, "ids": torch.from_numpy(ids)[3:27:2]}, tmp_path / "a.pt")
    assert_reads(tmp_path / "a.pt", VECTORS, ids[3:27:2].tolist())
