"""The attacks that "One Word is Enough" evaluates."""
