"""Out-of-core streaming learning."""

__version__ = "0.1.0"
