"""The three learners of trees. They read rows alike, and differ in how they grow the trees."""

import numpy as np

from streamlearn.io.memory.source import MemorySource
from streamlearn.io.pipeline import default_threads
from streamlearn.io.source import Source
from streamlearn.models.trees.bagging import fit_forest, fit_tree
from streamlearn.models.trees.boosting import fit_boosting
from streamlearn.models.trees.cache import Cache, spill_buffer
from streamlearn.models.trees.ensemble import Ensemble
from streamlearn.models.trees.explaining import TreeExplainer
from streamlearn.models.trees.reading import fill_cache
from streamlearn.models.trees.task import Task
from streamlearn.training.class_weights import class_costs
from streamlearn.training.job import Job, Summary
from streamlearn.training.metrics import figures_of

MEASURED_ROWS = 2000  # for the importance of columns, shared among the classes


def growing_threads(source: Source) -> int:
    """A small table in memory is read by one thread, but its trees still gain from more."""
    asked = source.asked_threads if isinstance(source, MemorySource) else source.options.threads
    return asked or default_threads()


class TreeLearner(Ensemble):
    grow = staticmethod(fit_tree)

    def fit(self, source: Source, job: Job) -> Summary:
        threads = self.params["threads"] or growing_threads(source)
        with spill_buffer(job.temp_dir) as buffer:
            cache, examples = fill_cache(self, source, job, buffer, self.params["seed"])
            self.base = np.zeros(self.n_outputs)
            if (costs := class_costs(self)) is not None:
                cache.reweigh(costs)
            task = Task(self.params, self, cache, threads, job.callbacks, costs)
            self.grow(task)
            self.measure(cache)
        self.fit_intervals(task.metrics)
        tested_on = job.valid.name if job.valid else task.tested_on
        counts = examples.n_labelled, examples.n_unlabelled
        return Summary(*counts, 1, figures_of(task.metrics), tested_on)

    def measure(self, cache: Cache) -> None:
        """Find the importance of the columns."""
        _, rows = cache.some(max(MEASURED_ROWS // self.n_outputs, 200))
        explainer = TreeExplainer(self)
        explainer.measure(rows.bins, rows.weights)
        self.importance, self.rows_learnt = explainer.columns(), cache.n_rows


class ForestLearner(TreeLearner):
    grow = staticmethod(fit_forest)


class BoostingLearner(TreeLearner):
    grow, are_logits = staticmethod(fit_boosting), True
