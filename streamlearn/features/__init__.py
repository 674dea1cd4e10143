"""Encoders that turn columns into features, the targets that they predict, and their names."""
