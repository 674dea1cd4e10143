"""A stream as JSON and arrays, mid-batch and all, so that it goes on as if it had never stopped.

Row j of `centres`, with weight `mass[j]`, is the model; the rest is what learning needs.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.kmeans import Centres, StreamTotals
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Schema
from streamlearn.models.kmeans.inputs import Layout
from streamlearn.models.kmeans.sample import stack
from streamlearn.models.kmeans.stream import Stream
from streamlearn.records import Count, Triple

_PLAIN = ("k", "exact", "scatter", "revised", "settled", "batch_rows", "condensed_at")
_OMITTED_IF_ZERO = ("mass", "absent", "pending", "pull")
_PER_ROW = ("weights", "own", "labels")
_CSR = ("data", "indices", "indptr")


def stored(stream: Stream) -> tuple[dict[str, Any], dict[str, Any]]:
    tally, centres, rows = stream.tally, stream.centres, stack(stream.pieces)
    state = {name: getattr(stream, name) for name in _PLAIN}
    state |= {"tally": tally.fields(), "capacity": len(tally.weights)}
    arrays: dict[str, Any] = {"centres": centres.positions, "scale": centres.scale}
    arrays |= {name: part for name in _OMITTED_IF_ZERO if (part := getattr(centres, name)).any()}
    arrays |= {f"sample.{name}": getattr(tally, name)[: tally.n_sampled] for name in _PER_ROW}
    arrays["sample.base"] = tally.base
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
    layout = Layout(**state["layout"])
    is_readable = not layout.schema or Schema.from_json(layout.schema).names()
    if (layout.width, layout.sparse) != (d, "sample.rows" not in file) or not is_readable:
        raise file.error("its columns do not match its centres")
    if not k * d or rows.shape != (n, d) or not ((labels >= 0) & (labels < k)).all():
        raise file.error("its sample does not match its centres")

    stream = Stream(k, rows, 0, 0, state["tally"]["growth"], standardize=False)
    vars(stream).update({name: state[name] for name in _PLAIN})
    stream.centres = Centres(array("centres"), array("scale"), stream.centres.sparse)
    for name in _OMITTED_IF_ZERO:
        if name in file:
            getattr(stream.centres, name)[:] = array(name)
    stream.tally = StreamTotals(state["tally"], array("sample.base"), state["capacity"])
    for name in _PER_ROW:
        getattr(stream.tally, name)[:n] = array(f"sample.{name}")
    stream.moments = array("moments") if "moments" in file else None
    return stream
