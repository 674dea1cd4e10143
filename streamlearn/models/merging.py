"""One model from several that have learnt different rows."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from xxhash import xxh3_128

from streamlearn.errors import MergeError
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.base.loading import load
from streamlearn.models.base.merger import Merger


def merge(models: Iterable[Any]) -> Any:
    """Make one model that stands for all of `models`, and can go on learning.

    Naive Bayes merges exactly, k-means by weighted centres, and linear models by averaging
    each weight by its accumulated gradient. Fit the shards with `schema_from=`, so that they share
    their columns. Models that do not fit together raise `MergeError`, which gives the reason.

    Parameters
    ----------
    models : iterable of estimators or paths
        They are taken one at a time, so memory does not grow with their number.

    Returns
    -------
    estimator
        A model of their class.

    Examples
    --------
    >>> from streamlearn import NaiveBayes
    >>> monday = NaiveBayes().fit([[1.0], [2.0], [9.0]], ["low", "low", "high"])
    >>> tuesday = NaiveBayes().fit([[8.0], [20.0], [22.0]], ["high", "top", "top"])
    >>> merge([monday, tuesday]).predict([[1.5], [8.5], [21.0]]).tolist()
    ['low', 'high', 'top']
    """
    return gathered(models).merged()


def gathered(models: Iterable[Any]) -> Merger:
    if isinstance(models, str | os.PathLike | Estimator):
        raise MergeError("merge takes a list of models or of paths, as in merge([a, b])")
    merger = None
    for name, model in _each_once(models):
        if "merge" in model.refusals or not hasattr(model, "merger"):
            reason = f": {model.refusals['merge']}" if "merge" in model.refusals else ""
            raise MergeError(f"{name}: {type(model).__name__} models cannot be merged{reason}")
        with model.lock.steady():
            if not model.__sklearn_is_fitted__():
                raise MergeError(f"{name}: it has learnt nothing")
            merger = merger or model.merger(name)
            merger.add(model, name)
        del model  # before the next is loaded
    if merger is None:
        raise MergeError("there are no models to merge")
    return merger  # type: ignore[no-any-return]


def _each_once(models: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each model with a name for messages. One that came twice would count its rows twice."""
    files: dict[bytes, str] = {}
    objects: WeakKeyDictionary[Estimator, str] = WeakKeyDictionary()
    for number, given in enumerate(models):
        name, earlier = f"models[{number}]", None
        if isinstance(given, Estimator):
            earlier, objects[given] = objects.get(given), name
        elif not isinstance(given, str | os.PathLike):
            raise MergeError(f"{name}: expected a model or a path, found {type(given).__name__}")
        elif os.path.isfile(name := os.fspath(given)):  # a pipe can be read only once
            with open(name, "rb") as file:
                digest = hashlib.file_digest(file, xxh3_128).digest()
            earlier, files[digest] = files.get(digest), name
        if earlier:
            what = "it is given twice" if earlier == name else f"it is the same model as {earlier}"
            raise MergeError(f"{name}: {what}, so its rows would count twice\nLeave one out")
        yield name, given if isinstance(given, Estimator) else load(name)
