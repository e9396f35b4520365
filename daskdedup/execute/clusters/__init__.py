"""Starting or joining a cluster: local, CUDA or SLURM."""
