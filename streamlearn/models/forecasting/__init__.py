"""Forecasting by a weighted average of simple models, and what it shares with ARIMA."""
