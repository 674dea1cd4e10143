"""Rows in clusters, and ways to judge centres."""

import numpy as np
from scipy.spatial.distance import cdist


def blobs(n, k, d, separation=10, seed=0):
    """Rows sorted by cluster, and the mean of each cluster's rows."""
    rng = np.random.default_rng(seed)
    labels = np.sort(rng.integers(k, size=n))
    X = rng.normal(size=(k, d))[labels] * separation + rng.normal(size=(n, d))
    return X, np.array([X[labels == j].mean(axis=0) for j in range(k)])


def shuffled(X):
    return X[np.random.default_rng(0).permutation(len(X))]


def inertia(X, centres):
    return cdist(X, centres, "sqeuclidean").min(axis=1).sum()


def in_order(centres):
    return centres[np.lexsort(np.round(centres, 6).T[::-1])]


def streamed(model, X, rows):
    for start in range(0, X.shape[0], rows):
        model.partial_fit(X[start : start + rows])
    return model
