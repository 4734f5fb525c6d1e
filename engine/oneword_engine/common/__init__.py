"""Utilities that depend on no other part of the engine."""
