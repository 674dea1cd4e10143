"""`--bfgs`: the weights come from L-BFGS, and a last pass scores the rows with them."""

import math
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np

from streamlearn.atomic_write import scratch_file
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Floats
from streamlearn.models.linear.solvers import lbfgs
from streamlearn.models.linear.solvers.design import Design, Problem
from streamlearn.training.early_stopping import EarlyStopping
from streamlearn.vw.passes import Passes

# Each smooth loss as csrc/linear/exact.h has it, and how many times larger VW's gradient is.
_LOSSES = {"squared": ("squared", 2), "classic": ("squared", 2)}
_LOSSES |= {"logistic": ("logistic", 1), "poisson": ("poisson", 1)}
_UNSUPPORTED = {"oaa", "lrq", "ftrl", "coin", "save_per_pass"}


class Bfgs(Passes):
    def make(self) -> None:
        session, flags = self.session, self.flags
        for name in sorted(flags.keys() & _UNSUPPORTED):
            raise SettingsError(f"--bfgs is not supported together with --{name}")
        if session.model.engine.settings.loss not in _LOSSES:
            raise SettingsError(f"--bfgs needs a smooth loss: {', '.join(_LOSSES)}")
        if self.max_passes < 2:
            raise SettingsError("--bfgs needs several passes; add --passes 100")
        with scratch_file(flags.get("temp_dir")) as file:
            design = Design(session.model.engine.settings.bits, file, self.reader.threads)
            weights = self._fitted(design, self._read(design)).astype(np.float32)
        session.model.engine.learner.write_plane(0, design.slots, weights)
        for name in "l1", "l2":  # of a sum over all rows, so far too strong to go on with online
            session.model.flags.pop(name, None)
        session.training, self.max_passes = False, 1
        session.progress.fitting_passes = design.passes
        super().make()

    def _read(self, design: Design) -> float:
        """Returns the weight of the rows to learn."""
        model, flags = self.session.model, self.flags
        low, high = (model.engine.learner.state[end] for end in ("low", "high"))
        weight = 0.0
        with closing(self.batches()) as batches:
            for batch in batches:
                if self.holds_out:
                    batch.hold_out(flags.get("holdout_period", 10), flags.get("holdout_after", 0))
                design.append(batch, model.engine.crossing(batch))
                rows = rows_of(batch)
                learnt = (rows["held_out"] == 0) & (rows["weight"] > 0) & ~np.isnan(rows["label"])
                labels = rows["label"][learnt]
                low, high = labels.min(initial=low), labels.max(initial=high)
                weight += rows["weight"][learnt].sum(dtype=float)
        design.finish()
        if not (weight and design.width):
            raise DataError(f"{self.source}: no row to learn from has a label and a feature")
        model.take_range(float(low), float(high))
        return weight

    def _fitted(self, design: Design, weight: float) -> Floats:
        flags, engine, say = self.flags, self.session.model.engine, self.session.say
        loss, factor = _LOSSES[engine.settings.loss]
        engine.learner.settle()
        best = np.array(engine.learner.read_plane(0, design.slots), float)
        # VW's penalties stand beside the sum of the losses, not their mean.
        per_row = np.full(design.width, 1 / (factor * weight))
        if "no_bias_regularization" in flags:
            per_row[design.is_constant()] = 0
        search = lbfgs.minimise(
            partial(design.sums, Problem(loss, holdout_fold=1)),
            best,
            per_row * engine.settings.l1,
            per_row * engine.settings.l2,
            flags.get("termination", 0.001),
            flags.get("mem", 15),
        )
        stopping, least = EarlyStopping(flags.get("early_terminate", 3)), math.inf
        say("pass     objective  holdout loss")
        for weights, objective, sums in islice(search, self.max_passes):
            holdout_loss = (
                factor * sums.holdout_loss / sums.holdout_weight if sums.holdout_weight else None
            )
            shown = "" if holdout_loss is None else f"{holdout_loss:14.6f}"
            say(f"{design.passes:4}{factor * objective:14.8f}{shown}")
            if objective < least:  # or else the line search rejected this step
                least = objective
                if stopping.record(holdout_loss) or holdout_loss is None:
                    best = weights
            if stopping.should_stop:
                break
        return best
