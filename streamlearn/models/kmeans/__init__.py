"""K-means on a stream. `stream.py` explains the method."""

from streamlearn.models.kmeans.estimator import KMeans

__all__ = ["KMeans"]
