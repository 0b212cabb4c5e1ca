"""Errors, compilation, the disk cache, seeds and threads."""
