"""Exceptions whose message is meant for the user: where, what, and what to do."""

import sys
from functools import cache


class StreamlearnError(Exception):
    """The base of every exception that streamlearn raises on purpose."""


class SettingsError(StreamlearnError, ValueError):
    """An option or parameter is wrong, or does not go with another."""


class UnknownParameterError(SettingsError, TypeError):
    """A keyword is misspelt, or belongs to another model."""


class DataError(StreamlearnError, ValueError):
    """The input cannot be used as it is."""


class BadRowError(DataError):
    """One row cannot be used. It has changed nothing."""


class DivergedError(StreamlearnError, ArithmeticError):
    """Learning a row would have made weights infinite. That row has changed nothing."""


class ModelFileError(StreamlearnError, ValueError):
    """A model file is damaged, too new, or not a model."""


class MergeError(StreamlearnError, ValueError):
    """Models do not fit together."""


class NotFittedError(StreamlearnError, ValueError, AttributeError):
    """A model that has learnt nothing was asked to predict."""


def shrank(name: str) -> DataError:
    return DataError(f"{name}: the file shrank while it was being read; run again")


def not_fitted(message: str) -> NotFittedError:
    """scikit-learn's users catch its class of this name, so the error is of that class too."""
    also = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", None)
    return _not_fitted_and(also)(message) if also else NotFittedError(message)


@cache
def _not_fitted_and(also: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, also), {})
