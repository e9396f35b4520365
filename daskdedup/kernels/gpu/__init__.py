"""The kernels on a GPU. The device only nominates pairs; the CPU's float64 routine decides."""
