"""Passes, holdouts, early stopping and metrics, for any learner."""
