"""Anomaly detection, for tables and streams without labels."""
