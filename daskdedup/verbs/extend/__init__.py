"""The verb `extend`."""
