"""Dividing a finished run into parts, so that no row has a duplicate in another part."""
