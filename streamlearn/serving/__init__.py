"""Predictions for files and services."""
