#include "vw/policy.h"

#include "bandits/exploration.h"
#include "common/hash.h"
#include "common/number.h"
#include "common/simd.h"
#include "linear/loss.h"
#include "vw/action_scores.h"

enum {
    WORK_PER_CALL = 1 << 23, /* features, with each action counted as WORK_PER_ACTION more */
    WORK_PER_ACTION = 32,
    BLOCK_ROWS = 64, /* of actions that are scored at once, if they have few features */
    BLOCK_FEATURES = 4096,
    CONSTANT_GROUP = 0x80,
    COST_MODEL = 1, /* the submodel of SL_DR's estimates */
};

typedef struct {
    const sl_policy *policy;
    sl_learner *m;
    const sl_batch *batch;
    sl_action_hashing hashing;
    sl_crossing whole_crossing, crossing; /* the second leaves the constant to add_action() */
    sl_batch linear;                      /* the rows that the learner is given, and their scores */
    float raw[BLOCK_ROWS], clamped[BLOCK_ROWS], shown[BLOCK_ROWS];
    uint32_t sizes[BLOCK_ROWS];
    /* The event at hand. */
    const sl_row *context, *logged;
    size_t n_options, n_actions, logged_action, n_features;
    size_t capacity; /* of these four, which have an item for each action */
    float *costs, *values, *targets;
    sl_ranked *ranked;
} job;

/* Rows for the learner. ---------------------------------------------------------------------- */

SL_INLINE const sl_section *section_of(const sl_batch *b, const sl_row *row, uint32_t group) {
    for (const sl_section *s = b->sections + row->section; s < b->sections + row[1].section; s++)
        if (s->group == group) return s;
    return NULL;
}

SL_INLINE size_t size_of(const sl_batch *b, const sl_row *row) {
    return b->sections[row[1].section].start - b->sections[row->section].start;
}

/* Takes its arrays and counts by value, so that they stay in registers. */
typedef struct {
    sl_batch to;
    uint32_t kept, action;
    unsigned shift;
} row_writer;

SL_INLINE void open_section(row_writer *w, uint32_t group) {
    w->to.sections[w->to.size.sections++] = (sl_section){w->to.size.features, group};
}

SL_INLINE void copy_section(row_writer *w, const sl_batch *b, const sl_section *s) {
    const size_t from = s->start, n = s[1].start - from, at = w->to.size.features;
    for (size_t i = 0; i < n; i += SL_LANES) {
        const vuint hashes = SL_AT(vuint, b->hashes + from + i);
        SL_AT(vuint, w->to.hashes + at + i) = ((hashes & w->kept) + w->action) << w->shift;
        SL_AT(vfloat, w->to.values + at + i) = SL_AT(vfloat, b->values + from + i);
    }
    w->to.size.features += n;
}

/* Appends the row of action a: its own features, the constant, and then the shared ones, as in VW.
 * The order decides the slots of a group's crosses with itself, and the update of a slot that two
 * features of the row fall in. */
SL_INLINE bool add_action(job *j, size_t a) {
    static const sl_row no_features[2];
    const sl_batch *b = j->batch;
    const bool has_own_row = j->policy->shape.form == SL_ACTION_LINES;
    const sl_row *own = has_own_row ? j->context + 1 + a : j->context,
                 *shared = has_own_row ? j->context : no_features;
    const size_t n = size_of(b, shared) + size_of(b, own) + 1;
    const sl_batch_size size = j->linear.size, room = j->linear.capacity;
    const bool fits = size.features + n < room.features && size.sections + n < room.sections;
    if (!fits && !sl_batch_reserve(&j->linear, (sl_batch_size){BLOCK_ROWS, n, n, 0})) return false;
    row_writer w = {j->linear, ~j->hashing.action_bits, j->hashing.action_bits & a,
                    j->hashing.shift};
    w.to.rows[w.to.size.rows++] = (sl_row){NAN, .section = size.sections};
    for (const sl_section *s = b->sections + own->section; s < b->sections + own[1].section; s++) {
        const sl_section *both = section_of(b, shared, s->group);
        open_section(&w, s->group);
        copy_section(&w, b, s);
        if (both) copy_section(&w, b, both);
    }
    if (j->whole_crossing.constant) { /* added here, as its hash changes like the others */
        open_section(&w, CONSTANT_GROUP);
        w.to.hashes[w.to.size.features] = ((SL_CONSTANT_HASH & w.kept) + w.action) << w.shift;
        w.to.values[w.to.size.features++] = 1;
    }
    for (const sl_section *s = b->sections + shared->section; s < b->sections + shared[1].section;
         s++) {
        if (section_of(b, own, s->group)) continue;
        open_section(&w, s->group);
        copy_section(&w, b, s);
    }
    j->linear.size = w.to.size;
    return true;
}

/* Makes the rows of as many actions from `first` on as a block holds, but none from `end` on. */
static bool load_actions(job *j, size_t first, size_t end) {
    sl_batch *rows = &j->linear;
    rows->size = (sl_batch_size){0};
    do {
        if (!add_action(j, first++)) return false;
    } while (first < end && rows->size.rows < BLOCK_ROWS && rows->size.features < BLOCK_FEATURES);
    sl_batch_seal(rows);
    return true;
}

/* Scores the rows that are loaded. If `costs` is not NULL, they also learn those. */
static sl_status run_rows(job *j, uint32_t submodel, const float *costs, float importance) {
    const sl_scores scores = {j->raw, j->clamped, j->shown, j->sizes};
    sl_batch *rows = &j->linear;
    sl_learner m = *j->m;
    if (submodel && m.settings.rule != SL_COIN) /* which has one pair of norms for all */
        m.norms = j->policy->state + SL_N_COUNTS + 2 * (submodel - 1);
    j->crossing.submodel = submodel;
    for (size_t r = 0; costs && r < rows->size.rows; r++)
        rows->rows[r].label = costs[r], rows->rows[r].weight = importance;
    sl_status status = SL_OK;
    for (size_t next = 0; !status && next < rows->size.rows;)
        status = costs ? sl_learn(&m, &j->crossing, rows, &next, &scores)
                       : sl_score(&m, &j->crossing, rows, &next, &scores);
    m.state.t = j->m->state.t; /* the clock moves once for a whole event */
    j->m->state = m.state;
    return status;
}

/* Bandits. ----------------------------------------------------------------------------------- */

/* Sets the raw scores of the actions [first, end), and `n_features`. */
static sl_status score_actions(job *j, uint32_t submodel, size_t first, size_t end, float *scores) {
    const bool has_own_rows = j->policy->shape.form == SL_ACTION_LINES;
    const sl_actions actions = {j->batch, j->context, has_own_rows, first, end, j->hashing};
    j->whole_crossing.submodel = submodel;
    j->whole_crossing.max_features = j->crossing.max_features;
    j->n_features = sl_score_actions(j->m, &j->whole_crossing, &actions, scores);
    if (j->n_features) return SL_OK;
    for (size_t a = first; a < end;) {
        if (!load_actions(j, a, end)) return SL_NO_MEMORY;
        const sl_status status = run_rows(j, submodel, NULL, 0);
        if (status) return status;
        for (size_t r = 0; r < j->linear.size.rows; r++, a++)
            scores[a] = j->raw[r], j->n_features += j->sizes[r];
    }
    return SL_OK;
}

static void explore(job *j) {
    const sl_policy *p = j->policy;
    if (p->exploration == SL_EPSILON_GREEDY)
        return sl_epsilon_greedy(j->costs, j->n_actions, p->epsilon, j->values);
    if (p->exploration == SL_SOFTMAX) {
        sl_softmax(j->costs, j->n_actions, p->lambda, j->values);
    } else {
        const float gamma = p->gamma_scale * pow(p->state[SL_EVENTS_LEARNT], p->gamma_exponent);
        sl_square_cb(j->costs, j->n_actions, sl_min(gamma, SL_MAX_VALUE), j->values);
    }
    sl_raise_to_floor(j->values, j->n_actions, p->epsilon);
}

static sl_status learn_logged_action(job *j, uint32_t submodel, float importance) {
    if (!load_actions(j, j->logged_action, 0)) return SL_NO_MEMORY;
    return run_rows(j, submodel, &j->logged->label, j->context->weight * importance);
}

static sl_status learn_every_action(job *j, const float *costs) {
    const sl_settings *s = &j->m->settings;
    const bool reads_clock = s->rule == SL_GRADIENT && !s->adaptive; /* so it takes single rows */
    sl_status status = SL_OK;
    for (size_t a = 0; a < j->n_actions && !status; a += j->linear.size.rows) {
        if (!load_actions(j, a, reads_clock ? 0 : j->n_actions)) return SL_NO_MEMORY;
        status = run_rows(j, 0, costs + a, j->context->weight);
    }
    return status;
}

static sl_status estimate_costs(job *j, size_t first, size_t end, float *estimates) {
    const sl_learner *m = j->m;
    const sl_status status = score_actions(j, COST_MODEL, first, end, estimates);
    for (float *e = estimates + first; e < estimates + end; e++)
        *e = sl_linked(m->settings.link, sl_clamp(*e, m->state.low, m->state.high));
    return status;
}

/* The cost model learns the logged action. As in VW, the later actions are estimated after that. */
static sl_status learn_cost_model(job *j, float *estimates) {
    const size_t logged = j->logged_action;
    sl_status status = estimate_costs(j, 0, logged, estimates);
    if (!status) status = learn_logged_action(j, COST_MODEL, 1 / j->logged->weight);
    estimates[logged] = sl_linked(j->m->settings.link, *j->clamped);
    return status ? status : estimate_costs(j, logged + 1, j->n_actions, estimates);
}

/* Sets *estimate to the cost model's for the action `choice`, if there is such a model. */
static sl_status learn_event(job *j, size_t choice, float *estimate) {
    const sl_policy *p = j->policy;
    /* VW's SquareCB takes every probability to be 1, except that of the last action. */
    const bool is_unweighted =
        p->exploration == SL_SQUARE_CB && j->logged_action + 1 < j->n_actions;
    const float probability = is_unweighted ? 1 : sl_max(j->logged->weight, p->least_probability);
    double *counts = p->state;
    counts[SL_EVENTS_LEARNT]++;
    if (p->estimator == SL_MTR) { /* dividing by the mean number of actions keeps 1 / p near 1 */
        counts[SL_MTR_EVENTS]++, counts[SL_MTR_ACTIONS] += j->n_actions;
        const float mean_share = (float)counts[SL_MTR_EVENTS] / (float)counts[SL_MTR_ACTIONS];
        return learn_logged_action(j, 0, 1 / probability * mean_share);
    }
    float *costs = memset(j->targets, 0, j->n_actions * sizeof *costs);
    const sl_status status = p->estimator == SL_DR ? learn_cost_model(j, costs) : SL_OK;
    if (status) return status;
    *estimate = costs[choice];
    float *logged = costs + j->logged_action;
    *logged += (j->logged->label - *logged) / (p->estimator == SL_DM ? 1 : probability);
    return learn_every_action(j, costs);
}

static void write_tag(const job *j, sl_buffer *text) {
    const size_t length = j->context[1].tag - j->context->tag;
    if (length) sl_buffer_add(text, " ", 1);
    sl_buffer_add(text, j->batch->tags + j->context->tag, length);
    sl_buffer_add(text, "\n", 1);
}

static void write_number(sl_buffer *text, size_t number) {
    char digits[SL_MAX_FIXED_LENGTH];
    sl_buffer_add(text, digits, sl_write_integer(digits, number) - digits);
}

static sl_status decide_action(job *j, bool trains, const sl_decisions *out, size_t e) {
    const bool explores = j->policy->exploration != SL_GREEDY;
    const float *values = explores ? j->values : j->costs;
    sl_status status = score_actions(j, 0, 0, j->n_actions, j->costs);
    if (status) return status;
    out->n_features[e] = j->n_features;
    if (explores) explore(j);
    const size_t choice = sl_cheapest(j->costs, j->n_actions);
    float estimate = 0;
    if (trains && (status = learn_event(j, choice, &estimate))) return status;
    out->choices[e] = choice, out->values[e] = values[choice];
    if (j->logged) { /* an unbiased estimate of the policy's cost */
        const float cost = j->logged->label, probability = j->logged->weight;
        const float correction = choice == j->logged_action ? (cost - estimate) / probability : 0;
        out->losses[e] =
            explores ? cost / probability * values[j->logged_action] : estimate + correction;
    }
    if (!out->text) return SL_OK;
    if (explores || j->policy->ranks)
        sl_write_ranking(j->costs, values, j->n_actions, j->ranked, out->text);
    else
        write_number(out->text, choice);
    write_tag(j, out->text);
    sl_buffer_add(out->text, "\n", 1);
    return SL_OK;
}

/* Classes. ----------------------------------------------------------------------------------- */

/* An event that lists no classes stands for all of them. */
SL_INLINE size_t class_at(const job *j, size_t a) {
    return j->n_options ? (size_t)j->context[1 + a].base : a;
}

static void write_class_costs(const job *j, sl_buffer *text) {
    for (size_t a = 0; a < j->n_actions; a++) {
        char number[SL_MAX_GENERAL_LENGTH + 1] = ":";
        if (a) sl_buffer_add(text, " ", 1);
        write_number(text, j->policy->shape.first + class_at(j, a));
        sl_buffer_add(text, number, sl_write_general(number + 1, j->costs[a]) - number);
    }
    write_tag(j, text);
}

/* Each class has a submodel that learns its cost. The loss is the regret of the choice. */
static sl_status decide_class(job *j, bool trains, const sl_decisions *out, size_t e) {
    const sl_row *options = j->context + 1;
    if (!load_actions(j, 0, 0)) return SL_NO_MEMORY;
    for (size_t a = 0; a < j->n_actions; a++) {
        const sl_status status = run_rows(j, class_at(j, a), trains ? &options[a].label : NULL, 1);
        if (status) return status;
        j->costs[a] = *j->raw;
    }
    const float least = sl_least_cost(j->costs, j->n_actions);
    size_t best = sl_cheapest(j->costs, j->n_actions);
    float least_label = INFINITY;
    for (size_t a = 0; a < j->n_options; a++) {
        if (j->costs[a] == least && class_at(j, a) < class_at(j, best)) best = a;
        least_label = sl_min(options[a].label, least_label);
    }
    out->n_features[e] = *j->sizes;
    out->choices[e] = class_at(j, best), out->values[e] = least;
    if (j->logged) out->losses[e] = options[best].label - least_label;
    if (out->text) write_class_costs(j, out->text);
    return SL_OK;
}

/* Events. ------------------------------------------------------------------------------------ */

static sl_status start_event(job *j, const uint32_t *start, size_t max_features) {
    const sl_event_shape shape = j->policy->shape;
    j->context = j->batch->rows + *start, j->n_options = start[1] - *start - 1;
    j->n_actions = shape.form == SL_LOGGED_ACTION || !j->n_options ? shape.n_actions : j->n_options;
    j->logged = NULL;
    for (const sl_row *option = j->context + 1; option <= j->context + j->n_options; option++)
        j->logged = isnan(option->label) ? j->logged : option;
    if (j->logged)
        j->logged_action = shape.form == SL_ACTION_LINES ? (size_t)(j->logged - j->context - 1)
                                                         : (size_t)j->logged->base;
    j->crossing.max_features = max_features / j->n_actions; /* the limit is for all together */
    if (size_of(j->batch, j->context) > j->crossing.max_features) return SL_TOO_MANY_FEATURES;
    if (j->n_actions <= j->capacity) return SL_OK;
    free(j->costs);
    j->capacity = j->n_actions + j->n_actions / 2;
    if (!(j->costs = malloc(j->capacity * (3 * sizeof(float) + sizeof(sl_ranked)))))
        return SL_NO_MEMORY;
    j->values = j->costs + j->capacity;
    j->targets = j->values + j->capacity;
    j->ranked = (sl_ranked *)(j->targets + j->capacity);
    return SL_OK;
}

SL_KERNEL(sl_status, sl_decide,
          (const sl_policy *policy, sl_learner *m, bool learning, const sl_crossing *crossing,
           const sl_decisions *out, size_t *next),
          (policy, m, learning, crossing, out, next)) {
    job j = {policy, m, out->rows, {0, policy->shift}, *crossing, .crossing = *crossing};
    j.crossing.constant = false;
    if (policy->shape.form == SL_LOGGED_ACTION)
        j.hashing.action_bits = UINT32_MAX >> __builtin_clz(policy->shape.n_actions);
    sl_status status = SL_OK;
    for (size_t e = *next, work = 0; e < out->events->size.rows && work < WORK_PER_CALL;
         *next = ++e) {
        if ((status = start_event(&j, out->starts + e, crossing->max_features))) break;
        const bool trains = learning && j.logged && !j.logged->held_out;
        const bool of_classes = policy->shape.form == SL_CLASS_COSTS;
        if ((status = (of_classes ? decide_class : decide_action)(&j, trains, out, e))) break;
        if (trains) m->state.t += j.context->weight;
        work += out->n_features[e] * (of_classes ? j.n_actions : 1) + WORK_PER_ACTION * j.n_actions;
    }
    free(j.costs);
    sl_batch_free(&j.linear);
    return status;
}
