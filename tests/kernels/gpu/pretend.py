"""A second torch device that computes on the CPU, and is as strict as CUDA about mixing the two.

Plain `meta` tensors hold no values, so no code that branches on a result can run on them. These
claim to be on `meta` and keep their values in a CPU tensor.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

ELSEWHERE = torch.device("meta")


class MixUp(RuntimeError):
    pass


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        remote = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=ELSEWHERE
        )
        remote.values_here = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise MixUp(f"{func} ran outside SecondDevice")


class SecondDevice(TorchDispatchMode):
    """Refuses operands on two devices, and even host indices, which CUDA would copy silently."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        remote = any(isinstance(tensor, Remote) for tensor in tensors)
        copying = func is torch.ops.aten.copy_.default and isinstance(args[0], Remote)
        if remote and not copying and any(not isinstance(t, Remote) and t.dim() for t in tensors):
            raise MixUp(f"{func} got tensors on two devices")
        if kwargs.get("device") is not None:
            remote, kwargs["device"] = kwargs["device"] == ELSEWHERE, torch.device("cpu")
        args, kwargs = tree_map_only(Remote, lambda tensor: tensor.values_here, (args, kwargs))
        result = func(*args, **kwargs)
        return tree_map(lambda x: Remote(x) if remote and torch.is_tensor(x) else x, result)
