"""The numerical work of clustering and search: arrays in, arrays out, no files and no Dask."""
