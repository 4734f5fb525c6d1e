"""The types of checkpoint, one module each."""
