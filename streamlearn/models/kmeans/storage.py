"""A stream as JSON and arrays. Its open mini-batch is saved too, so it goes on exactly.

Row j of `centres`, with weight `mass[j]`, is the model; the rest is what learning needs.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.kmeans import Centres, StreamTotals
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_types import Count, Triple
from streamlearn.models.kmeans.sample import stack
from streamlearn.models.kmeans.stream import Stream

_PLAIN = ("k", "exact", "scatter", "revised", "settled", "batch_rows", "condensed_at")
_OMITTED_IF_ZERO = ("mass", "absent", "pending", "pull")
_PER_ROW = ("weights", "own", "labels")
_CSR = ("data", "indices", "indptr")


def stored(stream: Stream) -> tuple[dict[str, Any], dict[str, Any]]:
    totals, centres, rows = stream.totals, stream.centres, stack(stream.pieces)
    state = {name: getattr(stream, name) for name in _PLAIN}
    state |= {"tally": totals.fields(), "capacity": len(totals.weights)}
    arrays: dict[str, Any] = {"centres": centres.positions, "scale": centres.scale}
    arrays |= {name: part for name in _OMITTED_IF_ZERO if (part := getattr(centres, name)).any()}
    arrays |= {f"sample.{name}": getattr(totals, name)[: totals.n_sampled] for name in _PER_ROW}
    arrays["sample.base"] = totals.base
    if centres.sparse:
        arrays |= {f"sample.{name}": getattr(rows, name) for name in _CSR}
    else:
        arrays["sample.rows"] = rows
    if stream.moments is not None:
        arrays["moments"] = stream.moments
    return state, arrays


class _SavedLayout(Struct):
    width: Count
    names: list[str] | None = None
    vectors: dict[str, Count] | None = None


class _SavedStream(Struct):
    k: Annotated[int, Meta(ge=1, le=2**16)]
    capacity: Annotated[int, Meta(ge=2, le=2**28)]
    batch_rows: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    scatter: float
    condensed_at: Count
    revised: Triple
    layout: _SavedLayout


def restored(state: dict[str, Any], file: ModelFile) -> Stream:
    def array(name: str) -> Any:
        return np.asarray(file.read(name)).reshape(file.shape(name))

    convert(state, _SavedStream)
    k, d = file.shape("centres")
    labels, n = array("sample.labels"), state["tally"]["n_sampled"]
    if "sample.rows" in file:
        rows = array("sample.rows")
    else:
        from scipy.sparse import csr_array

        rows = csr_array(tuple(array(f"sample.{name}") for name in _CSR), shape=(n, d))
        rows.check_format()
    if not k * d or rows.shape != (n, d) or not ((labels >= 0) & (labels < k)).all():
        raise file.error("its sample does not match its centres")

    stream = Stream(k, rows, 0, 0, state["tally"]["growth"], standardize=False)
    vars(stream).update({name: state[name] for name in _PLAIN})
    stream.centres = Centres(array("centres"), array("scale"), stream.centres.sparse)
    for name in _OMITTED_IF_ZERO:
        if name in file:
            getattr(stream.centres, name)[:] = array(name)
    stream.totals = StreamTotals(state["tally"], array("sample.base"), state["capacity"])
    for name in _PER_ROW:
        getattr(stream.totals, name)[:n] = array(f"sample.{name}")
    stream.moments = array("moments") if "moments" in file else None
    return stream
