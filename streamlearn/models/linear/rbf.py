"""An RBF kernel in front of a linear learner: its width and its landmarks, from a sample.

csrc/linear/rbf.h defines the features. They use no BLAS, whose sums depend on its threads.
"""

import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct, convert
from numpy.typing import NDArray

from streamlearn._core.aligned import aligned_zeros
from streamlearn._core.batch import Batch
from streamlearn._core.linear import Scores
from streamlearn._core.rbf import BLOCK, MOST_INPUTS, PANEL, Features, KernelLearner
from streamlearn._core.records import uniform
from streamlearn.errors import SettingsError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.io.batch_arrays import compressed, in_pieces, rows_of
from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.schema import Sample
from streamlearn.models.linear.gaussian_process import GaussianProcess
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH, Engine

Singles = NDArray[np.float32]

PARAMETERS = ("kernel", "gamma", "landmarks")
LANDMARKS, MOST_LANDMARKS = 512, 2048
LEAST_GAMMA, MOST_GAMMA = 1e-40, 1e30
FEATURES_PER_PART = 1 << 17  # a megabyte for each thread at a time, which stays in its cache
SAMPLED_ROWS = 4096
LEAST_SHARE = 1e-3  # of the rows; a rarer feature would be in no landmark, so it stays linear
RIDGE = 1e-5  # on the diagonal of k(L, L); it bounds W, and so the effect of rounding
LEAST_NOVELTY = 3 * RIDGE  # the landmarks already span a row with less; a repeated one has 2
TRIES_PER_LANDMARK = 2
FARTHEST = 1e15  # as in csrc/linear/kernels/rbf_rows.c
HOLDS_ROWS = "its landmarks are rows of the data, so the saved model would still hold data"
_ARRAYS = ("hashes", "centres", "landmarks", "whitening")


def check(params: dict[str, Any], is_exact: bool) -> None:
    kernel, gamma, landmarks = map(params.get, PARAMETERS)
    if kernel is None:
        if gamma is not None or landmarks is not None:
            raise SettingsError("gamma and landmarks need the kernel to be rbf")
        return
    count = landmarks or LANDMARKS
    for name, reason in {
        "cross": params["cross"] and "it already combines all the columns",
        "names switched off": not params["names"] and HOLDS_ROWS,
        "bins": params["bins"] and "it already fits curves",
        f"optimizer {params['optimizer']}": is_exact and "that would write its features to disk",
        f"{params['bits']} bits": 2 ** (params["bits"] or 31) <= int(count)
        and "each landmark needs a weight of its own",
    }.items():
        if reason:
            raise SettingsError(f"a kernel does not go with {name}: {reason}")


@dataclass(frozen=True, eq=False)
class Kernel:
    gamma: float
    hashes: NDArray[np.uint32]  # of the inputs, in rising order
    centres: Singles
    landmarks: Singles  # a row of the data in each column, less the centres and times √gamma
    whitening: Singles
    process: GaussianProcess | None = None  # of a regression with squared loss

    def __len__(self) -> int:
        return len(self.whitening)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("gamma", *_ARRAYS)
        )

    @cached_property
    def features(self) -> Features:
        padding = (0, 0), (0, -len(self) % PANEL)
        landmarks = np.pad(self.landmarks, padding)
        panels = np.pad(self.whitening, padding).reshape(len(self), -1, PANEL).swapaxes(0, 1)
        norms = np.square(landmarks, dtype=float).sum(axis=0).astype(np.float32)
        arrays = map(_aligned, (landmarks, norms, panels))
        return Features(math.sqrt(self.gamma), self.hashes, self.centres, *arrays)

    @property
    def row_bytes(self) -> int:
        """What its features would add to a row, if they were ever stored."""
        return 8 * len(self)

    def dense(self, batch: Batch) -> Floats:
        """Return the kernel's own features, with a column for each landmark."""
        values, hashes, starts = compressed(self.features.of(batch))
        columns = np.minimum(hashes - np.uint32(CONSTANT_HASH + 1), len(self))
        matrix = np.zeros((len(batch), len(self) + 1))  # the last column takes the other features
        matrix[np.arange(len(batch)).repeat(np.diff(starts)), columns] = values
        return matrix[:, :-1]

    def with_process(self, batches: Iterable[Batch], seed: int) -> Self:
        """Return it with a Gaussian process that is fitted to some of these rows."""
        batch = _some_rows(list(batches), seed)
        rows = rows_of(batch)
        if not (is_useful := ~np.isnan(rows["label"]) & (rows["weight"] > 0)).any():
            return self
        labels, weights = (rows[name][is_useful].astype(float) for name in ("label", "weight"))
        process = GaussianProcess.fitted(self.dense(batch)[is_useful], labels, weights)
        return replace(self, process=process)

    def posterior(self, batch: Batch) -> Floats:
        """Return two rows: the process's mean and variance for each row of the batch."""
        assert self.process
        pieces = map(self.dense, in_pieces(batch, SAMPLED_ROWS))
        parts = [(self.process.means(z), self.process.variances(z)) for z in pieces]
        return np.concatenate([np.empty((2, 0)), *parts], axis=1)

    def before(self, engine: Engine) -> KernelLearner:
        return KernelLearner(self.features, engine.learner)

    def scores(self, engine: Engine, batch: Batch, learning: bool, threads: int) -> Any:
        """The raw scores of `Engine.learn` or `Engine.score`, on the kernel's features.

        Making those is most of the work, so any thread may, while the caller's learns in order.
        """
        firsts = range(0, len(batch), step := FEATURES_PER_PART // len(self))
        if threads == 1 or len(firsts) < 2:
            learner, scores = self.before(engine), Scores(batch, engine.settings.outputs)
            (learner.learn if learning else learner.score)(engine.crossing(batch), scores)
            return scores.raw
        process, features = engine.learn if learning else engine.score, self.features
        parts = ordered_map(lambda first: features.of(batch, first, step), firsts, threads)
        with closing(parts):
            return np.concatenate([process(part).raw for part in parts])

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {f"kernel.{name}": getattr(self, name).ravel() for name in _ARRAYS}
        about: dict[str, Any] = {"kind": "rbf", "gamma": self.gamma, "landmarks": len(self)}
        if self.process:
            about["process"], posterior = self.process.saved()
            arrays |= posterior
        return about, arrays

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        if about["kind"] != "rbf":
            raise file.error("its kernel is unknown to this version of streamlearn")
        hashes, centres, landmarks, whitening = (
            np.asarray(file.read(f"kernel.{name}")) for name in _ARRAYS
        )
        saved = convert(about, _SavedKernel)
        count = saved.landmarks
        landmarks = landmarks.reshape(len(hashes), count)
        kernel = cls(saved.gamma, hashes, centres, landmarks, whitening.reshape(count, count))
        kernel.features.of(Batch())  # which checks the shapes now
        if "process" in about:
            return replace(kernel, process=GaussianProcess.restored(about["process"], file, count))
        return kernel


class _SavedKernel(Struct):
    gamma: Annotated[float, Meta(ge=0, le=1e30)]
    landmarks: Annotated[int, Meta(ge=1, lt=2**16)]


class Points(NamedTuple):
    """Sampled rows in a random order, by the features that are common among them."""

    hashes: NDArray[np.uint32]
    centres: Singles
    rows: Singles  # less the centres

    @classmethod
    def sampled(cls, sample: Sample, encoding: HashingEncoder, seed: int) -> Self:
        parts = [encoding.encode(block.part(0, len(block))) for block in sample.blocks]
        batch = _some_rows(parts, seed)
        values, found, starts = compressed(batch)
        hashes, inputs, counts = np.unique(found, return_inverse=True, return_counts=True)
        kept = np.argsort(-counts, kind="stable")[:MOST_INPUTS]
        kept = np.sort(kept[counts[kept] >= LEAST_SHARE * len(batch)])
        places = np.full(len(hashes), len(kept))
        places[kept] = np.arange(len(kept))
        points = np.zeros((len(batch), len(kept) + 1), np.float32)  # the last takes the rare ones
        order = uniform(seed + 6, 0, len(batch)).argsort(kind="stable")
        np.add.at(points, (order.repeat(np.diff(starts)), places[inputs]), values)
        # Centring keeps distances exact far from the origin. A median keeps sparse rows sparse.
        centres, dense = np.zeros(len(kept), np.float32), 2 * counts[kept] > len(batch)
        centres[dense] = np.median(points[:, :-1][:, dense], axis=0) if dense.any() else 0
        points[:, :-1] -= centres
        return cls(hashes[kept], centres, points[:, :-1])

    def usual_gamma(self) -> float:
        """One over the total variance, which is half the mean square of the distance between two
        rows. The farthest pairs count for less, so that no outlier sets the width."""
        steps = np.diff(self.rows, axis=0)
        squares = np.sort(np.einsum("ri,ri->r", steps, steps, dtype=float))
        if not len(apart := squares[squares > 0]):
            return 1.0
        gamma = 2 / np.minimum(squares, apart[len(apart) * 98 // 100]).mean()
        return float(f"{np.clip(gamma, LEAST_GAMMA, MOST_GAMMA):.3g}")

    def kernel(self, gamma: float | None, most: int | None) -> Kernel:
        """Take rows as landmarks one by one. W is the inverse of the Cholesky factor of k(L, L),
        which each one extends by a column."""
        gamma = float(gamma or self.usual_gamma())
        most, count = min(int(most or LANDMARKS), len(self.rows)), 0
        landmarks, norms = np.zeros((len(self.hashes), most), np.float32), np.zeros(most)
        whitening = np.zeros((most, most))
        for row in self.rows[: TRIES_PER_LANDMARK * max(most, BLOCK)]:
            point = np.clip(row.astype(float) * math.sqrt(gamma), -FARTHEST, FARTHEST)
            used = np.flatnonzero(point)
            x, known = point[used].astype(np.float32).astype(float), whitening[:count, :count]
            dots, norm = np.einsum("i,ij", x, landmarks[used, :count]), np.square(x).sum()
            z = np.einsum("i,ij", np.exp(np.minimum(2 * dots - norm - norms[:count], 0)), known)
            if (novelty := 1 + RIDGE - np.square(z).sum()) > LEAST_NOVELTY:
                column = np.append(-np.einsum("ij,j", known, z), 1)
                whitening[: count + 1, count] = column / math.sqrt(novelty)
                landmarks[used, count], norms[count] = x, norm
                if (count := count + 1) == most:
                    break
        mixed = _mixed(whitening[:count, :count])
        return Kernel(gamma, self.hashes, self.centres, landmarks[:, :count].copy(), mixed)


def _some_rows(parts: list[Batch], seed: int) -> Batch:
    """Each is drawn by its place among the good rows, however they are cut into blocks."""
    draws = uniform(seed + 5, 0, sum(map(len, parts)))
    is_chosen = draws <= np.sort(draws)[:SAMPLED_ROWS].max(initial=0)
    batch, first = Batch(), 0
    for part in parts:
        chosen = np.flatnonzero(is_chosen[first : (first := first + len(part))])
        batch.extend(part, chosen.astype(np.uint32))
    return batch


def _mixed(whitening: Floats) -> Singles:
    """Rotate each block of features by a cosine transform, which leaves the kernel as it is.

    Later features are smaller. A rule that scales its steps by feature would undo that, and with
    it the kernel's preference for smooth functions; mixed features are all about the same size.
    """
    mixed = np.zeros(whitening.shape, np.float32)
    for first in range(0, len(whitening), BLOCK):
        block = whitening[: first + BLOCK, first : first + BLOCK]
        places = np.arange(size := block.shape[1]) + 0.5
        rotation = np.cos(np.pi / size * np.outer(places, places)) * math.sqrt(2 / size)
        mixed[: first + BLOCK, first : first + BLOCK] = np.einsum("ij,jk", block, rotation)
    return mixed


def _aligned(array: Singles) -> Singles:
    copy = aligned_zeros(array.shape, np.float32)
    copy[...] = array
    return copy
