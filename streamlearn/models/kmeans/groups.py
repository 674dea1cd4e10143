"""Condensing a sample, so that a finished model is small and holds means, not its users' rows."""

import numpy as np

from streamlearn._core.kmeans import Centres, Points
from streamlearn.models.kmeans.sample import Labels, WeightedSample, assign, dense
from streamlearn.models.kmeans.search import CentreSearch

GROUPS_PER_CENTRE = 32
MAX_GROUPS = 1024
MAX_VALUES = 2**19
MIN_GROUP_ROWS = 4  # unless the whole cluster has fewer


def condensed(
    search: CentreSearch, centres: Centres, labels: Labels, least_rows: int
) -> tuple[WeightedSample, Labels]:
    """The means and weights of groups of nearby rows of one cluster, and each one's cluster."""
    sample, (k, d) = search.sample, centres.positions.shape
    count = min(GROUPS_PER_CENTRE * k, MAX_GROUPS, MAX_VALUES // d, len(sample) // least_rows)
    keys = labels.astype(np.int64)
    if count > k:
        distances = centres.distances(sample.points, labels)
        drawn, kept, _ = sample.thinned(count, labels, distances, k, search.rng)
        seeds = dense(drawn.points.matrix)
        seeds = np.where(np.isnan(seeds), centres.positions[labels[kept]], seeds)
        keys += k * assign(search.centres(seeds), sample.points, search.threads)[0].astype(np.int64)
    keys, group_of, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    # A group that is too small joins the largest of its cluster.
    largest = np.zeros(k, np.int64)
    for key in keys[np.argsort(sizes, kind="stable")]:
        largest[key % k] = key
    keys = np.where(sizes < least_rows, largest[keys % k], keys)
    keys, merged = np.unique(keys, return_inverse=True)
    clusters = (keys % k).astype(np.int32)

    means = search.means(centres.positions[clusters], merged[group_of].astype(np.int32))
    if sample.points.has_missing:  # a value that no row had must not count as seen
        means.positions[means.absent >= (1 - 1e-9) * means.mass[:, None]] = np.nan
    rows = means.positions if not centres.sparse else type(sample.points.matrix)(means.positions)
    return WeightedSample(Points(rows), means.mass), clusters
