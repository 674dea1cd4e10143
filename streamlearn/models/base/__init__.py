"""The base estimator, which every learner builds on."""

from streamlearn.pickles import forwarding

__getattr__ = forwarding(__name__, "_unpickle")
