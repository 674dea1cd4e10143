"""Naive Bayes, learnt in one pass."""

from streamlearn.models.naive_bayes.estimator import NaiveBayes

__all__ = ["NaiveBayes"]
