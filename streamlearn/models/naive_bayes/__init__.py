"""Naive Bayes, learnt in one pass."""
