"""Linear models of a table, with or without a kernel."""

from streamlearn.models.linear.estimator import LinearClassifier, LinearRegressor

__all__ = ["LinearClassifier", "LinearRegressor"]
