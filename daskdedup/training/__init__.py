"""PyTorch samplers, loaders and datasets."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'daskdedup.training needs PyTorch: run pip install ".[torch]" in the daskdedup checkout',
        name="torch",
    ) from None

from daskdedup.training.balanced import CostBalancedSampler
from daskdedup.training.loader import EpochLoader
from daskdedup.training.presets import make_loader, make_loaders
from daskdedup.training.sampler import StreamSampler
from daskdedup.training.weighted import DistributedWeightedSampler, MixtureSampler

__all__ = [
    "CostBalancedSampler",
    "DistributedWeightedSampler",
    "EpochLoader",
    "MixtureSampler",
    "StreamSampler",
    "make_loader",
    "make_loaders",
]
