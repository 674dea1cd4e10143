"""Seasonal ARIMA: exact maximum likelihood on a bounded buffer, and online from there."""

from streamlearn.models.arima.estimator import ARIMA, Forecast

__all__ = ["ARIMA", "Forecast"]
