"""What is said once a model is trained."""

import sys
from collections.abc import Iterator

from streamlearn.cli.figures import figure_lines
from streamlearn.cli.progress import Display
from streamlearn.data.block import listed
from streamlearn.models.supervised import TableModel
from streamlearn.training.job import Summary


def report_summary(summary: Summary, display: Display, ending: str) -> None:
    if figures := summary.figures:
        display.note(f"\nOn {summary.tested_on} ({figures['rows']:,}):")
        display.note("\n".join(figure_lines(figures)) + "\n")
    passes = f"{summary.passes} pass{'es' * (summary.passes > 1)}"
    display.note(f"learnt {summary.rows:,} rows in {passes}, {ending}")
    if summary.unlabelled_rows:
        print(f"rows without a label, not learnt: {summary.unlabelled_rows:,}", file=sys.stderr)


def doubts(model: TableModel, summary: Summary) -> Iterator[str]:
    if model._classes and len(model._classes) == 1:
        yield f"every label was {listed(model._classes.names)}, so the model predicts nothing else"
    params, figures = model.get_params(), summary.figures
    # These aim at something other than the lowest log loss or RMSE.
    if params.get("class_weight") or params.get("loss") in ("hinge", "quantile"):
        return
    loss = "log_loss" if model._classes else "rmse"
    if figures and figures["rows"] >= 100 and figures[loss] > 1.05 * figures["baseline"][loss]:
        chooses_well = figures.get("accuracy", 0) > figures["baseline"].get("accuracy", 0)
        verdict = "is too sure of its answers" if chooses_well else "is worse than a constant"
        yield f"on {summary.tested_on}, the model {verdict}"
