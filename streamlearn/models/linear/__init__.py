"""Linear models of a table, with or without a kernel."""

from streamlearn.pickles import forwarding

__getattr__ = forwarding(__name__, "LinearClassifier", "LinearRegressor")
