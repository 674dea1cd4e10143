"""Naive Bayes, learnt in one pass."""

from streamlearn.models.bayes.estimator import NaiveBayes

__all__ = ["NaiveBayes"]
