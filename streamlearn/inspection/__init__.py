"""Descriptions of data, evaluation of models, and their reports."""
