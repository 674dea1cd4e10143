# cython: show_performance_hints=False
"""The bandits and cost-sensitive classes of csrc/vw/policy.h."""

from libc.stdint cimport uint32_t, uint64_t

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.buffer cimport empty_buffer, sl_buffer, taken
from streamlearn._core.linear cimport (
    Crossing, Learner, Scores, raise_for_status, sl_crossing, sl_learner, sl_status,
)
from streamlearn._core.text cimport event_shape, sl_event_shape, sl_hold_out_events, sl_list_events

from streamlearn.errors import DataError


cdef extern from "vw/policy.h" nogil:
    enum: SL_N_COUNTS
    ctypedef enum sl_cost_estimator:
        pass
    ctypedef enum sl_exploration:
        pass
    ctypedef struct sl_policy:
        sl_event_shape shape
        unsigned shift
        sl_cost_estimator estimator
        sl_exploration exploration
        float epsilon, lambda_ "lambda", gamma_scale, gamma_exponent, least_probability
        bint ranks
        double *state
    ctypedef struct sl_decisions:
        const sl_batch *rows
        const sl_batch *events
        const uint32_t *starts
        float *choices
        float *values
        float *losses
        uint32_t *n_features
        sl_buffer *text
    sl_status sl_decide(const sl_policy *, sl_learner *, bint, const sl_crossing *, const sl_decisions *, size_t *)

# In the order of the C enums.
ESTIMATORS = ("mtr", "ips", "dr", "dm")
EXPLORATIONS = ("greedy", "epsilon", "softmax", "squarecb")


cdef class Decisions(Scores):
    cdef readonly Batch rows
    cdef readonly uint32_t[::1] starts
    cdef readonly object choices, values, losses  # in the three arrays of a Scores
    cdef Policy policy

    def __init__(self, Policy policy not None, Batch rows not None):
        cdef Batch events = Batch()
        events.resize(rows.c.size.rows, 0, 0, rows.c.size.tag_bytes)
        events.resize(0, 0, 0, 0)  # which keeps the room
        events.source, events.first_line = rows.source, rows.first_line
        self.rows, self.policy = rows, policy
        self.starts = memoryview(bytearray(4 * (rows.c.size.rows + 1))).cast("I")
        if not sl_list_events(&rows.c, policy.c.shape, &events.c, &self.starts[0]):
            raise DataError(f"{rows.source}: its cache is damaged; run again with -k and the data")
        Scores.__init__(self, events, 1)
        self.choices, self.values, self.losses = self.shown, self.raw, self.clamped


cdef class Policy:
    cdef sl_policy c
    cdef double[::1] state

    def __init__(
        self, options, unsigned shift, double[::1] state not None, *, estimator, exploration, epsilon,
        softmax_lambda, gamma_scale, gamma_exponent, least_probability, ranks,
    ):
        if state.shape[0] != state_size(shift):
            raise ValueError("the state does not fit the submodels")
        self.state = state
        self.c.shape, self.c.shift, self.c.state = event_shape(options), shift, &self.state[0]
        self.c.estimator = ESTIMATORS.index(estimator)
        self.c.exploration = EXPLORATIONS.index(exploration)
        self.c.epsilon, self.c.lambda_ = epsilon, softmax_lambda
        self.c.gamma_scale, self.c.gamma_exponent = gamma_scale, gamma_exponent
        self.c.least_probability, self.c.ranks = least_probability, ranks

    def advance(
        self, Learner learner not None, Crossing crossing not None, Decisions decisions not None,
        bint learning, bytearray text,
    ):
        cdef sl_buffer lines = empty_buffer()
        cdef sl_decisions out = sl_decisions(
            &decisions.rows.c, &decisions.batch.c, &decisions.starts[0], decisions.c.shown,
            decisions.c.raw, decisions.c.clamped, decisions.c.n_features, NULL,
        )
        cdef sl_status status
        if decisions.policy is not self or learner.n_outputs != 1:
            raise ValueError("the decisions or the learner do not fit this policy")
        if learning:
            learner._require_writable()
        if text is not None:
            out.text = &lines
        with nogil:
            status = sl_decide(&self.c, &learner.c, learning, &crossing.c, &out, &decisions.n_done)
        if text is not None:
            text += taken(lines)
        if status:
            raise_for_status(status, decisions.batch.locate(decisions.n_done), crossing.c.max_features)


def state_size(unsigned shift):
    return SL_N_COUNTS + 2 * ((<object>1 << shift) - 1)


def hold_out_events(Batch rows not None, uint64_t events_before, uint64_t period, uint64_t after):
    return sl_hold_out_events(&rows.c, events_before, period or 1, after)
