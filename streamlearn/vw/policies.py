"""From batches of events to what VW's bandits and --csoaa answer."""

import math
from collections.abc import Iterator

from streamlearn._core.batch import Batch
from streamlearn._core.linear import MAX_ROW_FEATURES
from streamlearn._core.policy import Decisions, Policy, hold_out_events
from streamlearn._core.report import ClassLabels
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.vw import reductions
from streamlearn.vw.answers import Answers, Predictor, Step
from streamlearn.vw.model import Model
from streamlearn.vw.translate import text_options


class PolicyPredictor(Predictor):
    """Its answers have a row for each event. Their `each_class` is the text that lists each
    action's value, which is written as the events are decided, since they differ in size."""

    def __init__(self, model: Model, max_features: int = MAX_ROW_FEATURES) -> None:
        super().__init__(model, max_features)
        flags, options = model.flags, text_options(model.flags)
        shift = reductions.submodel_shift(flags)
        self._policy = Policy(
            options, shift, model.policy_state, **reductions.policy_options(flags)
        )
        self._lists_actions, self._n_events = options.events == "action lines", 0
        if "csoaa" in flags:
            numbers = range(options.first_action, options.first_action + options.n_actions)
            self.classes = ClassLabels(options.label_names or map(str, numbers), 0)
        self._writes_text = ("raw_predictions" if self.classes else "predictions") in flags

    def hold_out(self, batch: Batch, period: int, after: int) -> None:
        if not self._lists_actions:
            super().hold_out(batch, period, after)
            return
        before = self._n_events if batch.lines_before else 0
        self._n_events = before + hold_out_events(batch, before, period, after)

    def answers(self, batch: Batch, learning: bool, step: Step | None = None) -> Iterator[Answers]:
        engine, decisions = self.model.engine, Decisions(self._policy, batch)
        crossing = engine.crossing(batch, self.max_features)
        while (first := decisions.n_done) < len(decisions.batch):
            text = bytearray() if self._writes_text else None
            answers = Answers(decisions, first, decisions.choices, decisions.losses, text)
            try:
                self._policy.advance(engine.learner, crossing, decisions, learning, text)
            except (BadRowError, DivergedError) as error:
                yield answers._replace(error=error)
                decisions.skip_row()
            else:
                yield answers

    def lines(self, answers: Answers) -> bytes:
        return super().lines(answers) if self.classes else bytes(answers.each_class)

    def raw_lines(self, answers: Answers) -> bytes:
        return bytes(answers.each_class)

    def shown(self, answers: Answers, row: int) -> tuple[str, str, int]:
        decisions, choice = answers.scores, int(answers.predictions[row])
        assert isinstance(decisions, Decisions)
        options = map(decisions.rows.row, range(decisions.starts[row], decisions.starts[row + 1]))
        logged = next((option for option in options if not math.isnan(option["label"])), None)
        if self.classes:
            label, prediction = "known", self.classes.names[choice]
        else:
            label = "{base:.0f}:{label:.2g}:{weight:.2g}".format_map(logged) if logged else ""
            prediction = f"{choice}:" + f"{decisions.values[row]:.2f}".rstrip("0").rstrip(".")
        return label if logged else "unknown", prediction, decisions.n_features[row]
