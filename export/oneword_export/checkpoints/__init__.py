"""Finds and loads checkpoints, and infers their input format."""
