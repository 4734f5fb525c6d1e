"""Scorers that add one behaviour to another scorer, and keep its interface."""
