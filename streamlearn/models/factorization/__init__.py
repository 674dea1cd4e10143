"""Factorisation machines, for clicks and for collaborative filtering."""
