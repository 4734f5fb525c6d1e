"""Batching, tokenization and model execution on a CPU or a GPU."""
