"""What `cluster` found, as text, HTML, JSON, CSV and a plot."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from streamlearn.inspection.reports.charts import line_chart
from streamlearn.inspection.reports.page import bar, card, grid, page, paragraph, table
from streamlearn.inspection.reports.text import aligned
from streamlearn.io.output import CsvWriter
from streamlearn.messages import listed, quoted
from streamlearn.models.kmeans import KMeans
from streamlearn.models.kmeans.elbow import Elbow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOMINANT_SHARE = 0.95  # of the sum of squares between the clusters
WIDE_COLUMNS = 8  # with more, and fewer clusters than that, each cluster is printed downwards
MAX_COLUMNS = 60  # with more, only those in which a cluster stands out are printed
MARKED_COLUMNS = 5


@dataclass
class ClusterReport:
    """A fitted model and, if it was chosen from a range, the inertias of that range."""

    model: KMeans
    inertias: dict[int, float] = field(default_factory=dict)  # of a range
    total: float = 0  # the inertia of one cluster
    elbow: Elbow | None = None

    def notes(self) -> Iterator[str]:
        model, encoder = self.model, self.model.learner.encoder
        centres, sizes = model.cluster_centers_, model.cluster_sizes_
        yield f"{model.n_rows_:,} rows; columns: {listed(encoder.inputs)}"
        used = set(encoder.inputs)
        if left_out := [field.name for field in encoder.schema.fields if field.name not in used]:
            yield f"left out: {listed(left_out)}"
        if len(centres) < model.n_clusters:
            yield f"only {len(centres):,} of the rows differ, so there are no more clusters"
        if not model.is_exact_:
            yield "sizes and sums of squares are estimates from a sample of the rows"
        between = sizes @ (centres - np.average(centres, 0, sizes)) ** 2
        is_dominated = len(between) > 1 and between.max() > DOMINANT_SHARE * between.sum()
        if is_dominated and not model.standardize:
            name = quoted(self._names()[between.argmax()])
            yield f"{name} alone decides these clusters; if units differ, pass --standardize"

    def to_text(self) -> str:
        model, parts = self.model, []
        if self.elbow:
            rows = [["k", "sum of squares", "explained", ""]]
            for k, inertia in self.inertias.items():
                explained = f"{1 - inertia / self.total:.1%}" if self.total else ""
                mark = "<- suggested" if k == self.elbow.k else ""
                rows.append([str(k), _number(inertia), explained, mark])
            caveat = (
                "" if self.elbow.is_clear else " (the bend is slight, so others may do as well)"
            )
            parts += ["\n".join(aligned(rows)), f"suggested k: {self.elbow.k}{caveat}"]
        parts.append("\n".join(aligned(self._cluster_rows())))
        parts.append(f"within-cluster sum of squares{self._units()}: {_number(model.inertia_)}")
        return "\n\n".join(parts)

    def to_html(self, source: str) -> bytes:
        model, sizes = self.model, self.model.cluster_sizes_
        inertia = f"within-cluster sum of squares{self._units()}"
        facts = [f"{inertia}: {_number(model.inertia_)}", *self.notes()]
        shares = [
            [str(j), f"{size / sizes.sum():.1%}", bar(size / sizes.max())]
            for j, size in enumerate(sizes)
        ]
        cards = [card("Sizes", table(["cluster", "share", ""], shares, left=[2]))]
        if self.elbow:
            curve = {inertia: (list(self.inertias), list(self.inertias.values()))}
            chart = line_chart(curve, "clusters (k)", inertia)
            cards.append(card("Elbow", chart, paragraph(f"suggested k: {self.elbow.k}")))
        header, *rows = self._cluster_rows()
        title = f"{len(sizes):,} clusters of {source}"
        return page(
            title, *map(paragraph, facts), grid(cards), card("Centres", table(header, rows))
        )

    def _cluster_rows(self) -> Sequence[Sequence[str]]:
        model = self.model
        names = [name if name.isprintable() else repr(name) for name in self._names()]
        sizes, centres = model.cluster_sizes_, model.cluster_centers_
        if not model.is_exact_:
            sizes = np.where(sizes > 100, sizes.round(), sizes)
        if len(names) > MAX_COLUMNS:
            marked = np.abs(centres - np.average(centres, 0, sizes)) / model.scale_
            chosen = np.argsort(-marked, axis=1, kind="stable")[:, :MARKED_COLUMNS]
            cells = [
                [f"{names[i]}={c[i]:.3g}" for i in row]
                for row, c in zip(chosen, centres, strict=True)
            ]
            names = ["most distinctive", *[""] * (MARKED_COLUMNS - 1)]
        else:
            cells = [list(map(_number, centre)) for centre in centres]
        rows = [["cluster", "size", "sum of squares", *names]]
        for j, inertia in enumerate(model.cluster_inertias_):
            rows.append([str(j), _number(sizes[j]), _number(inertia), *cells[j]])
        downwards = len(names) > max(WIDE_COLUMNS, len(sizes))
        return list(zip(*rows, strict=True)) if downwards else rows

    def to_json(self) -> str:
        model = self.model
        result: dict[str, Any] = {
            "rows": model.n_rows_,
            "columns": self._names(),
            "k": len(model.cluster_sizes_),
            "inertia": model.inertia_,
            "exact": model.is_exact_,
            "sizes": model.cluster_sizes_.tolist(),
            "inertias": model.cluster_inertias_.tolist(),
            "centres": model.cluster_centers_.tolist(),
        }
        if self.elbow:
            result["range"] = [{"k": k, "inertia": value} for k, value in self.inertias.items()]
            result |= {"suggested_k": self.elbow.k, "clear_elbow": self.elbow.is_clear}
        return json.dumps(result)

    def write_centres(self, file: BinaryIO) -> None:
        names, sizes = self._names(), self.model.cluster_sizes_
        own = ["cluster", "size"]
        while set(own) & set(names):
            own = [f"_{name}" for name in own]
        columns = [np.arange(len(sizes)), sizes, *self.model.cluster_centers_.T.copy()]
        CsvWriter(file, own + names).write(columns)

    def draw(self, figure: "Figure") -> None:
        from matplotlib.ticker import MaxNLocator

        axes = figure.subplots()
        axes.plot(list(self.inertias), list(self.inertias.values()), marker="o", clip_on=False)
        if self.elbow:
            k, caveat = self.elbow.k, "" if self.elbow.is_clear else " (a slight bend)"
            style: dict[str, Any] = {"markersize": 14, "fillstyle": "none", "markeredgewidth": 2}
            label = f"suggested k = {k}{caveat}"
            axes.plot(k, self.inertias[k], "oC3", label=label, clip_on=False, **style)
        axes.set_ylim(bottom=0)
        axes.set_xlabel("clusters (k)")
        axes.set_ylabel(f"within-cluster sum of squares{self._units()}")
        axes.xaxis.set_major_locator(MaxNLocator(20, integer=True, steps=[1, 2, 5, 10]))
        axes.legend(loc="upper right")

    def _names(self) -> list[str]:
        return list(self.model.learner.encoder.column_names())

    def _units(self) -> str:
        return " (standardised)" if self.model.standardize else ""


def _number(value: float) -> str:
    """Six digits, but all of those before the point, which an ID or a time needs."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value + 0:.6g}"
