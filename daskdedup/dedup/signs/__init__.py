"""The search for vectors of signs, such as MinHash's. It needs no clusters and no sketches."""
