"""The cache, error types and export options."""
