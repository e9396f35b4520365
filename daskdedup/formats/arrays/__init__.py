"""Files of tensors, and arrays in memory."""
