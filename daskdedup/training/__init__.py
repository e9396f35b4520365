"""PyTorch samplers, loaders and datasets."""

from daskdedup import extras as _extras

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        f"daskdedup.training needs PyTorch: {_extras.how_to_install('torch')}", name="torch"
    ) from None

from daskdedup.training.balanced import CostBalancedSampler
from daskdedup.training.huggingface import use_sampler
from daskdedup.training.image_loader import make_image_loader
from daskdedup.training.images import ImageFolder
from daskdedup.training.loader import EpochLoader
from daskdedup.training.neighbors import NeighborBatchSampler
from daskdedup.training.presets import make_loader, make_loaders
from daskdedup.training.records.dataset import RecordDataset
from daskdedup.training.refresh import refresh_neighbors
from daskdedup.training.sampler import StreamSampler
from daskdedup.training.staging import stage_archive
from daskdedup.training.weighted import DistributedWeightedSampler, MixtureSampler

__all__ = [
    "CostBalancedSampler",
    "DistributedWeightedSampler",
    "EpochLoader",
    "ImageFolder",
    "MixtureSampler",
    "NeighborBatchSampler",
    "RecordDataset",
    "StreamSampler",
    "make_image_loader",
    "make_loader",
    "make_loaders",
    "refresh_neighbors",
    "stage_archive",
    "use_sampler",
]
