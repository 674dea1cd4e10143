"""What a user should be warned of once a model is trained."""

from collections.abc import Iterator

from streamlearn.messages import listed
from streamlearn.training.job import Summary
from streamlearn.training.learner import Learner

WORSE = "is worse than a constant"


def fit_warnings(learner: Learner, summary: Summary) -> Iterator[str]:
    target, params, metrics = learner.target, learner.params, summary.figures
    if target.n_classes == 1:
        yield f"every label was {listed(target.names)}, so the model predicts nothing else"
    # These aim at something other than the lowest log loss or RMSE.
    if params.get("class_weight") or params.get("loss") in ("hinge", "quantile"):
        return
    loss = "log_loss" if target.n_classes else "rmse"
    if metrics and metrics["rows"] >= 100 and metrics[loss] > 1.05 * metrics["baseline"][loss]:
        chooses_well = metrics.get("accuracy", 0) > metrics["baseline"].get("accuracy", 0)
        verdict = "is too sure of its answers" if chooses_well else WORSE
        yield f"on {summary.tested_on}, the model {verdict}"
