"""Worker pools: in-process, in a child process, or on Ray."""
