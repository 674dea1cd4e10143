"""Tuning of linear models, whose trials share one reading and one encoding of the rows."""
