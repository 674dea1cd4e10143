"""What a user should be warned of once a model is trained."""

from collections.abc import Iterator

from streamlearn.models.base.supervised import TableModel
from streamlearn.text import listed
from streamlearn.training.job import Summary

WORSE = "is worse than a constant"


def fit_warnings(model: TableModel, summary: Summary) -> Iterator[str]:
    if model._classes and len(model._classes) == 1:
        yield f"every label was {listed(model._classes.names)}, so the model predicts nothing else"
    params, figures = model.get_params(), summary.figures
    # These aim at something other than the lowest log loss or RMSE.
    if params.get("class_weight") or params.get("loss") in ("hinge", "quantile"):
        return
    loss = "log_loss" if model._classes else "rmse"
    if figures and figures["rows"] >= 100 and figures[loss] > 1.05 * figures["baseline"][loss]:
        chooses_well = figures.get("accuracy", 0) > figures["baseline"].get("accuracy", 0)
        verdict = "is too sure of its answers" if chooses_well else WORSE
        yield f"on {summary.tested_on}, the model {verdict}"
