"""Rows that a program holds in memory, as sources of blocks."""
