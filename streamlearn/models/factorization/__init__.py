"""Factorisation machines, for clicks and for collaborative filtering."""

from streamlearn.models.factorization.estimator import FactorClassifier, FactorRegressor

__all__ = ["FactorClassifier", "FactorRegressor"]
