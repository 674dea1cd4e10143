"""Nearest neighbours: an exact search, and models that predict by it."""
