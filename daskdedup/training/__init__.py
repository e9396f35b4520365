"""PyTorch samplers, loaders and datasets."""
