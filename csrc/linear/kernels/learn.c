/* Scores and learns row after row. The symbols are those of rules.h and loss.h, with
 * h the row's importance, d the slope of its loss, and q = sum of x^2 r over its features. */
#include <stdlib.h>

#include "linear/kernels/change_detection.h"
#include "linear/kernels/sweeps.h"
#include "linear/loss.h"

/* How slots are reached. Each gets its own copy of the code below, without the others' branches. */
typedef enum { WEIGHTS = 1, THREE_PLANES = 3, SIX_PLANES = 6, SEVERAL_OUTPUTS } layout;

enum {
    AHEAD = 6,           /* rows are expanded this far ahead, to prefetch their slots */
    RING = 8,            /* the next power of two */
    MANY_FEATURES = 128, /* with more, slots are prefetched nearer, or would push each other out */
    L2_BYTES = 1 << 20,  /* a table that fits gains nothing from that */
    WORK_PER_CALL = 1 << 25, /* features times outputs; Ctrl-C lands between calls */
};

/* In units of the mean count. The slope is exponential in the score, so one early overshoot would
 * fill AdaGrad's sums for good. An invariant step does not use the slope, so it stays unbiased. */
#define MOST_POISSON_SLOPE 10.f

typedef struct {
    block features;
    left_out unlisted;
    bool is_huge; /* so `features` is unfinished, and each sweep expands the row again */
} expanded_row;

typedef struct {
    sl_learner *m;
    constants k; /* for the sweeps that are not inlined */
    expander e;
    size_t r, n_expanded;     /* the row at hand, and how far the expansion has got */
    size_t prefetched_floats; /* of each slot */
    expanded_row *row, ring[RING];
    copies copies;
    per_output o;
    sl_miss *misses;
    float slope; /* of the last row that was learnt, with one output */
    /* A sweep over a huge row. */
    visit_kind kind;
    sums sums;
    size_t n_drained;
} job;

SL_INLINE per_output outputs_in(float *five, size_t width) {
    return (per_output){five, five + width, five + 2 * width, five + 3 * width, five + 4 * width};
}

/* Another core has written the batch, and the hardware's own prefetching loses its way among the
 * table's scattered slots. */
SL_INLINE void prefetch_batch(const sl_batch *b, size_t r) {
    const size_t later = r + 8;
    if (later + 32 >= b->size.rows) return;
    __builtin_prefetch(b->rows + later + 32);
    for (size_t s = b->rows[later + 8].section; s < b->rows[later + 9].section; s += 8)
        __builtin_prefetch(b->sections + s);
    for (size_t i = sl_row_start(b, later); i < sl_row_start(b, later + 1); i += 16)
        __builtin_prefetch(b->hashes + i), __builtin_prefetch(b->values + i);
}

SL_INLINE bool is_long(const expanded_row *row) {
    return row->is_huge || row->features.n > SL_LANES;
}

/* A row's arithmetic is one long chain of dependent steps. These two have independent work, so
 * they are called where the processor would otherwise wait: between short rows, and after the
 * score of a long one. */
__attribute__((noinline)) static void expand_ahead(job *j) {
    for (; j->n_expanded < j->r + AHEAD && j->n_expanded < j->e.batch->size.rows; j->n_expanded++) {
        prefetch_batch(j->e.batch, j->n_expanded);
        expanded_row *ahead = j->ring + j->n_expanded % RING;
        ahead->is_huge = !expand(&j->e, j->n_expanded, &ahead->features, &ahead->unlisted);
    }
}

SL_INLINE prefetcher slots_ahead(const job *j, const layout layout) {
    const size_t r =
        j->r + (!j->row->is_huge && j->row->features.n > MANY_FEATURES ? 2 : AHEAD - 2);
    const expanded_row *row = j->ring + r % RING;
    const bool is_ready = j->prefetched_floats && r < j->n_expanded && !row->is_huge;
    return (prefetcher){
        j->m->table.floats, layout == THREE_PLANES ? 2 : j->m->table.slot_floats >> j->e.rule.shift,
        row->features.slots, row->features.slots + (is_ready ? row->features.n : 0)};
}

SL_INLINE void prefetch_rest(const job *j, const layout layout, prefetcher *p) {
    while (layout != SEVERAL_OUTPUTS && p->slots < p->end) prefetch_lanes(p);
    for (; p->slots < p->end; p->slots++) {
        const float *slot = p->floats + *p->slots * p->stride;
        for (size_t f = 0; f < j->prefetched_floats && f < 128; f += 16)
            __builtin_prefetch(slot + f);
        __builtin_prefetch(slot + j->prefetched_floats - 1);
    }
}

/* What a row's sweeps share. Its address goes only to inlined code, so it stays in registers. */
typedef struct {
    constants k;
    prefetcher ahead;
} row_context;

SL_INLINE void sweep_block(job *j, const constants *k, per_output o, const layout layout,
                           const visit_kind kind, block *b, sums *total, prefetcher *ahead) {
    if (layout == SEVERAL_OUTPUTS)
        sweep_outputs(kind, k, &j->m->table, b, o);
    else if (kind == STEP_PLAIN)
        step_in_place(j->m->table, b, &j->copies, *o.coefficients, k->dither);
    else if (kind == STEP_KEPT)
        step_and_copy_back(k, j->m->table, b, &j->copies, *o.coefficients);
    else
        sweep_copies(kind, k, b, &j->copies, *o.coefficients, *o.mean_norms, total, ahead);
}

/* One copy of every sweep, for all but the most common. */
__attribute__((noinline)) static void sweep_any(job *j, layout layout, visit_kind kind, block *b,
                                                sums *total) {
    constants k = j->k;
    k.drifts = k.shrinks = true; /* a loop that has to test these is not vectorised */
#define CASE(kind)                                                                                 \
    case kind: return sweep_block(j, &k, j->o, layout, kind, b, total, NULL)
    switch (kind) {
        CASE(SCORE);
        CASE(ADAPT);
        CASE(STEP);
        CASE(ADAPT_POW);
        CASE(STEP_POW);
        CASE(STEP_PLAIN);
        CASE(FTRL_STEP);
        CASE(COIN_BET);
        CASE(COIN_STEP);
    case STEP_KEPT: break; /* is always inlined */
    }
}

/* Over a huge row the rounding of these two sums shows in the weights, so they take VW's order. */
static sums added_in_order(sums total, const copies *c, size_t n) {
    float first = total.first.part[0][0], second = total.second.part[0][0];
    for (size_t i = 0; i < n; i++) first += c->first_terms[i], second += c->second_terms[i];
    total.first.part[0][0] = first, total.second.part[0][0] = second;
    return total;
}

static void sweep_drained(void *context, block *b) {
    job *j = context;
    const sl_table *t = &j->m->table;
    const constants k = {0}; /* the sums of copy_out() go unused */
    const layout layout = t->n_outputs > 1   ? SEVERAL_OUTPUTS
                          : j->kind == SCORE ? WEIGHTS
                                             : t->n_planes;
    if (layout == THREE_PLANES)
        copy_out(&k, *t, THREE_PLANES, b, &j->copies);
    else if (layout == SIX_PLANES)
        copy_out(&k, *t, SIX_PLANES, b, &j->copies);
    else if (layout == WEIGHTS)
        copy_out(&k, *t, WEIGHTS, b, &j->copies);
    const sums before = j->sums;
    sweep_any(j, layout, j->kind, b, &j->sums);
    if (layout == THREE_PLANES)
        copy_back(*t, THREE_PLANES, b, &j->copies);
    else if (layout == SIX_PLANES)
        copy_back(*t, SIX_PLANES, b, &j->copies);
    if (layout == THREE_PLANES && (j->kind == ADAPT || j->kind == ADAPT_POW))
        j->sums = added_in_order(before, &j->copies, b->n);
    j->n_drained += b->n;
}

static void sweep_huge(job *j, visit_kind kind) {
    j->kind = kind, j->n_drained = 0, j->k.keeps_terms = true;
    j->e.drain = sweep_drained;
    expand(&j->e, j->r, &j->row->features, &j->row->unlisted);
    j->e.drain = NULL;
    sweep_drained(j, &j->row->features);
}

/* Visits every feature of the row, with the coefficients of `o`, and leaves the sums there. */
SL_INLINE void sweep(job *j, row_context *x, per_output o, const layout layout,
                     const visit_kind kind) {
    const bool several = layout == SEVERAL_OUTPUTS;
    const constants *k = &x->k;
    const bool is_huge = kind != STEP_KEPT && SL_UNLIKELY(j->row->is_huge);
    if (several && has_terms(kind)) memset(o.first_sums, 0, 2 * j->m->table.width * sizeof(float));
    sums total = {0};
    if (!several && !is_huge && kind == SCORE) {
        total = copy_out(k, j->m->table, layout, &j->row->features, &j->copies);
    } else if (is_huge || layout > THREE_PLANES || kind == ADAPT_POW || kind == STEP_POW) {
        if (!several) *j->o.coefficients = *o.coefficients, *j->o.mean_norms = *o.mean_norms;
        j->sums = total, j->k = *k;
        is_huge ? sweep_huge(j, kind) : sweep_any(j, layout, kind, &j->row->features, &j->sums);
        total = j->sums;
    } else {
        sweep_block(j, k, o, layout, kind, &j->row->features, &total, &x->ahead);
    }
    if (!several && has_terms(kind))
        *o.first_sums = sl_sum_total(&total.first), *o.second_sums = sl_sum_total(&total.second);
}

SL_INLINE bool is_penalised(const sl_settings *s) { return s->l1 > 0 || s->l2 > 0; }

/* Adds the lazy L1 and L2 of a step u, and returns the step that the stored weights need. A step
 * that is not invariant is -slope e, so its rate is known before the row's score is. */
SL_INLINE float regularise(const constants *k, sl_state *state, float u, float slope, float e) {
    const sl_settings *s = &k->settings;
    if (!k->shrinks) return u;
    if (!is_penalised(s)) return state->contraction == 1 ? u : u / (float)state->contraction;
    if (SL_UNLIKELY(!(fabsf(u) > 1e-8f))) return u;
    if (SL_LIKELY(fabsf(slope) > 1e-8f)) {
        const double rate = s->invariant || s->approximate_step ? -u / (double)slope : e;
        state->contraction *= 1 - s->l2 * rate;
        state->gravity += s->l1 * rate;
    }
    return u / (float)state->contraction;
}

/* The steps below find h d in the coefficients. `squares` is the row's sum of x^2. */
SL_INLINE sl_status step_gradient(job *j, row_context *x, per_output o, const sl_miss *misses,
                                  const layout layout, size_t n_outputs, sl_state *state, float h,
                                  float squares) {
    constants *k = &x->k;
    const sl_settings *s = &k->settings;
    const bool plain =
        layout == WEIGHTS || (layout == SEVERAL_OUTPUTS && j->m->table.n_planes == 1);
    const bool by_pow = !s->adaptive || s->power_t != 0.5f;
    float e = state->rate * h;
    if (!s->adaptive) {
        const float t = state->t + h;
        e *= s->power_t == 0.5f && !s->approximate_step ? 1 / sqrtf(t) : powf(t, -s->power_t);
    }
    const sl_drift *drift = plain || !k->drifts ? NULL : j->m->drift;
    if (!plain) {
        for (size_t c = 0; c < n_outputs; c++) { /* h d^2, in one step where |d| is at hand */
            const float d = misses[c].wrong;
            o.coefficients[c] = d && h == 1 ? d * d : o.coefficients[c] * misses[c].slope;
        }
        for (size_t c = 0; drift && c < n_outputs; c++)
            o.coefficients[c] = sl_min(o.coefficients[c] * (float)drift->state.inflation, FLT_MAX);
        if (drift) k->least_G = sl_drift_least_squares(drift);
        /* Or a run of zeros would get full steps for ever smaller slopes, and sink the scores. */
        if (drift && s->loss == SL_POISSON) k->least_G = sl_max(k->least_G, h);
        if (drift) k->cooling = sl_drift_cooling(drift);
        by_pow ? sweep(j, x, o, layout, ADAPT_POW) : sweep(j, x, o, layout, ADAPT);
    }
    bool moves = false;
    for (size_t c = 0; c < n_outputs; c++) {
        o.coefficients[c] = 0;
        if (!o.live[c]) continue;
        float scale = 1; /* makes up for how many features a row has, and how large */
        if (!plain && s->normalized) {
            const float norm = j->m->norms[2 * c] += h * o.first_sums[c],
                        weight = j->m->norms[2 * c + 1] += h;
            scale = by_pow ? powf(norm / weight, -k->s_power / 2) : sqrtf(weight / norm);
        }
        if (drift) scale *= sl_drift_speed(drift);
        const float q = plain ? squares : o.second_sums[c] * scale;
        float u = !s->invariant         ? -misses[c].slope * e
                  : s->approximate_step ? sl_approximate_step(s->loss, misses[c], e, q)
                                        : sl_invariant_step(s->loss, misses[c], e, q);
        if (SL_UNLIKELY(!plain && k->shrinks && !isfinite(u))) continue;
        u = regularise(k, state, u, misses[c].slope, e) * scale;
        if (plain && !(fabsf(u) * sqrtf(squares) < 1e30f)) return squares ? SL_DIVERGED : SL_OK;
        if (SL_UNLIKELY(!isfinite(u))) continue;
        o.coefficients[c] = u, moves = true;
    }
    if (SL_UNLIKELY(!moves)) return SL_OK;
    if (plain)
        sweep(j, x, o, layout, STEP_PLAIN);
    else if (layout == THREE_PLANES && !j->row->is_huge)
        sweep(j, x, o, layout, STEP_KEPT);
    else
        by_pow ? sweep(j, x, o, layout, STEP_POW) : sweep(j, x, o, layout, STEP);
    return SL_OK;
}

/* Coin betting scores a row that it learns by its bets, not by the stored weights. */
SL_INLINE void place_bets(job *j, row_context *x, per_output o, const layout layout,
                          size_t n_outputs, float h, double norms[2], float *raw) {
    for (size_t c = 0; c < n_outputs; c++) o.live[c] = 1;
    sweep(j, x, o, layout, COIN_BET);
    for (size_t c = 0; c < n_outputs; c++) {
        norms[0] += h * o.second_sums[c], norms[1] += h;
        o.mean_norms[c] = (norms[0] + 1e-6) / norms[1];
        raw[c] = o.first_sums[c] / o.mean_norms[c];
    }
}

/* Each class's log odds against the rest, under softmax. Their sigmoids are the probabilities, so
 * the logistic slope of each is the slope of the softmax loss, and every rule serves as it is. */
static void softmax_log_odds(const float *restrict scores, size_t n, float *restrict log_odds) {
    size_t top = 0;
    for (size_t c = 1; c < n; c++) top = scores[c] > scores[top] ? c : top;
    const float highest = scores[top];
    float *odds = log_odds, others = 0; /* apart from the top class, which would swamp them */
    VECTORISE for (size_t c = 0; c < n; c++) odds[c] = sl_exp(scores[c] - highest);
    odds[top] = 0;
    for (size_t c = 0; c < n; c++) others += odds[c];
    VECTORISE for (size_t c = 0; c < n; c++) log_odds[c] =
        scores[c] - highest - sl_log(1 + (others - odds[c]));
    log_odds[top] = -sl_log(others);
}

SL_INLINE void widen(const sl_settings *s, sl_state *state, float label) {
    if (s->fixed_range) return;
    state->low = sl_min(state->low, label), state->high = sl_max(state->high, label);
}

/* Log odds hardly ever leave their range, and a branch, unlike a clamp, delays nothing. */
SL_INLINE float limited(const sl_settings *s, const sl_state *state, float score) {
    if (s->loss == SL_LOGISTIC && SL_LIKELY(state->low < score && score < state->high))
        return score;
    return sl_clamp(score, state->low, state->high);
}

/* Multiplies every weight but the intercept's, which is to take up what they have in common. */
static void fade_weights(sl_learner *m, float factor) {
    const sl_table *t = &m->table;
    float *intercepts = t->floats + (SL_CONSTANT_HASH & (t->n_slots - 1)) * t->slot_floats;
    m->state.contraction *= factor;
    for (size_t c = 0; c < t->n_outputs; c++) intercepts[c] /= factor;
}

/* The online rule's part, once the row has been learnt and its slots are back in the table. */
SL_INLINE void follow_change(job *j, const bool several, float h) {
    sl_learner *m = j->m;
    const sl_drift_state *state = &m->drift->state;
    float slope = several ? 0 : j->slope, squares = slope * slope;
    for (uint32_t c = 0; several && c < m->table.n_outputs; c++) {
        /* Several slopes are tested as one, by fixed coefficients that are scattered over +-1. */
        slope += j->misses[c].slope * ((int32_t)((c + 1) * 0x9e3779b1u) * 0x1p-31f);
        squares += j->misses[c].slope * j->misses[c].slope;
    }
    if (several) squares /= m->table.n_outputs;
    const double before = state->inflation;
    sl_drift_update(m->drift, j->e.batch, j->r, m->table.n_slots - 1, h, slope, squares,
                    is_penalised(&m->settings));
    if (state->inflation > before && sl_drift_leak(m->drift) && !is_penalised(&m->settings))
        fade_weights(m, sl_pow(before / state->inflation, sl_drift_leak(m->drift)));
    if (state->inflation > SL_MAX_INFLATION) sl_settle(m);
    if (sl_cycles_are_due(m->drift)) sl_fill_cycles(m);
}

SL_INLINE sl_status process_row(job *j, row_context *x, const layout layout, bool trains,
                                const sl_scores *scores) {
    const bool several = layout == SEVERAL_OUTPUTS;
    constants *k = &x->k;
    const sl_settings *s = &k->settings;
    const sl_rule rule = layout == WEIGHTS ? SL_GRADIENT : layout == SIX_PLANES ? SL_COIN : s->rule;
    const sl_row *row = j->e.batch->rows + j->r;
    const size_t n_outputs = several ? j->m->table.n_outputs : 1, at = j->r * n_outputs;
    float *raw = scores->raw + at, *clamped = scores->clamped + at, *shown = scores->shown + at;
    float one[5] = {0}; /* for one output; nothing else sees these, so they stay in registers */
    sl_miss one_miss, *misses = several ? j->misses : &one_miss;
    const per_output o = several ? j->o : outputs_in(one, 1);
    const float h = row->weight;
    sl_state state = j->m->state; /* written back only if the row succeeds */

    k->gravity = state.gravity;
    sweep(j, x, o, layout, SCORE);
    if (is_long(j->row)) expand_ahead(j);
    const float squares = *o.second_sums + j->row->unlisted.squares;
    scores->n_features[j->r] =
        (j->row->is_huge ? j->n_drained : j->row->features.n) + j->row->unlisted.n;
    if (SL_UNLIKELY(!isfinite(squares))) return SL_OVERFLOW;
    if (trains && !several && rule == SL_GRADIENT) widen(s, &state, row->label);
    float p = 0;
    for (size_t c = 0; c < n_outputs; c++) {
        const float sum = o.first_sums[c] + (several ? 0 : row->base);
        const float score = raw[c] = k->shrinks ? (float)state.contraction * sum : sum;
        if (SL_UNLIKELY(!isfinite(score))) return SL_DIVERGED;
        p = limited(s, &state, score);
        clamped[c] = shown[c] = several ? sl_linked(s->link, p) : p;
        /* The default limit of the log odds must not make classes tie. */
        if (several && p != raw[c] && s->loss == SL_LOGISTIC && !s->fixed_range)
            shown[c] = sl_linked(s->link, raw[c]);
    }
    if (layout != THREE_PLANES) prefetch_rest(j, layout, &x->ahead);
    if (!trains) return SL_OK;
    k->dither = s->approximate_step ? 0 : sl_dither(state.t);

    double coin_norms[2] = {j->m->norms[0], j->m->norms[1]};
    if (layout > THREE_PLANES && rule == SL_COIN && h > 0)
        place_bets(j, x, o, layout, n_outputs, h, coin_norms, raw);
    const bool softmax = several && s->softmax && s->loss == SL_LOGISTIC;
    if (softmax) softmax_log_odds(raw, n_outputs, clamped);
    bool any_live = false;
    for (size_t c = 0; c < n_outputs; c++) {
        const float y = !several ? row->label : row->label - s->first_class == c ? 1 : -1;
        if (several || rule != SL_GRADIENT) widen(s, &state, y);
        if (softmax || rule != SL_GRADIENT)
            clamped[c] = sl_clamp(softmax ? clamped[c] : raw[c], state.low, state.high);
        if (several || rule != SL_GRADIENT) p = clamped[c];
        sl_miss miss = s->approximate_step ? sl_approximate_miss(s->loss, s->tau, p, y)
                                           : sl_miss_of(s->loss, s->tau, p, y);
        if (s->loss == SL_POISSON && s->invariant && k->drifts && j->m->drift)
            miss.slope = sl_min(miss.slope, MOST_POISSON_SLOPE);
        misses[c] = miss;
        const float gradient = o.coefficients[c] = h * miss.slope;
        const bool live =
            h > 0 && (rule != SL_GRADIENT || (miss.is_off && gradient * miss.slope != 0));
        if (SL_UNLIKELY(
                !isfinite(gradient * (rule == SL_GRADIENT ? miss.slope : gradient * squares))))
            return SL_DIVERGED;
        o.live[c] = live, any_live |= live;
    }
    if (SL_LIKELY(any_live && rule == SL_GRADIENT)) {
        const sl_status status =
            step_gradient(j, x, o, misses, layout, n_outputs, &state, h, squares);
        if (status) return status;
    } else if (any_live && rule == SL_FTRL) {
        k->z_dither = s->approximate_step ? 0 : sl_dither(-1 - state.t);
        sweep(j, x, o, layout, FTRL_STEP);
    } else if (any_live && layout > THREE_PLANES) {
        sweep(j, x, o, layout, COIN_STEP);
        memcpy(j->m->norms, coin_norms, sizeof coin_norms);
    }
    state.t += sl_max(h, 0);
    j->m->state = state;
    if (!several) j->slope = misses->slope;
    return SL_OK;
}

SL_INLINE sl_status process_rows(job *j, constants k, const layout layout, const bool learning,
                                 size_t *next, const sl_scores *scores) {
    sl_learner *m = j->m;
    const sl_batch *batch = j->e.batch;
    const size_t n_rows = batch->size.rows;
    j->n_expanded = *next;
    for (size_t r = *next, work = 0; r < n_rows && work < WORK_PER_CALL; *next = ++r) {
        j->r = r, j->row = j->ring + r % RING;
        if (j->n_expanded <= r || !is_long(j->row)) expand_ahead(j);
        const bool is_huge = j->row->is_huge;
        if (is_huge && count_crosses(&j->e, r) > j->e.crossing->max_features)
            return SL_TOO_MANY_FEATURES;

        const bool trains = learning && !isnan(batch->rows[r].label) && !batch->rows[r].held_out;
        row_context x = {k, slots_ahead(j, layout)};
        const sl_status status = process_row(j, &x, layout, trains, scores);
        if ((layout == THREE_PLANES || layout == SIX_PLANES) && j->copies.are_out)
            copy_back(m->table, layout, &j->row->features, &j->copies);
        if (status) return status;
        prefetch_rest(j, layout, &x.ahead);
        if (k.shrinks && trains && (m->state.contraction < 1e-9 || m->state.gravity > 1e3))
            sl_settle(m);
        if (k.drifts && trains && m->drift && batch->rows[r].weight > 0)
            follow_change(j, layout == SEVERAL_OUTPUTS, batch->rows[r].weight);
        work += (scores->n_features[r] + 1) * m->table.width;
    }
    return SL_OK;
}

/* VW's default rule gets a copy of the code in which its settings are constants. The bits are the
 * same, but a short row takes a quarter less time. */
static bool has_default_rule(const sl_learner *m) {
    const sl_settings *s = &m->settings;
    return s->rule == SL_GRADIENT && s->adaptive && s->normalized && s->invariant &&
           !s->approximate_step && s->power_t == 0.5f && !is_penalised(s) && !m->drift &&
           m->state.contraction == 1 && m->state.gravity == 0;
}

SL_INLINE constants default_constants(const sl_settings *given) {
    const sl_settings s = {SL_GRADIENT,         .adaptive = true,
                           .normalized = true,  .invariant = true,
                           .loss = given->loss, .fixed_range = given->fixed_range,
                           .power_t = 0.5f,     .tau = given->tau};
    constants k = constants_of(&s);
    k.drifts = k.shrinks = false;
    return k;
}

SL_INLINE sl_status process(sl_learner *m, const bool learning, const sl_crossing *crossing,
                            const sl_batch *batch, size_t *next, const sl_scores *scores) {
    const sl_settings *s = &m->settings;
    const size_t width = m->table.width;
    job j; /* large, so only the fields that need it are set */
    j.m = m, j.copies.n_repeats = 0, j.copies.are_out = false;
    const constants k = constants_of(s);
    const bool fits_cache = m->table.n_slots * m->table.slot_floats * sizeof(float) <= L2_BYTES;
    j.prefetched_floats = fits_cache ? 0 : learning ? m->table.slot_floats : width;
    j.e = (expander){
        batch, crossing, {m->table.n_slots - 1, slot_shift(&m->table)}, learning, .context = &j};
    if (width == 1) {
        float one[5] = {0};
        j.o = outputs_in(one, 1);
        if (!learning || m->table.n_planes == 1)
            return process_rows(&j, k, WEIGHTS, learning, next, scores);
        if (m->table.n_planes == 3 && has_default_rule(m))
            return process_rows(&j, default_constants(s), THREE_PLANES, true, next, scores);
        if (m->table.n_planes == 3) return process_rows(&j, k, THREE_PLANES, true, next, scores);
        return process_rows(&j, k, SIX_PLANES, true, next, scores);
    }
    float *all = calloc(width, 5 * sizeof(float) + sizeof(sl_miss));
    if (!all) return SL_NO_MEMORY;
    j.o = outputs_in(all, width);
    j.misses = (sl_miss *)(all + 5 * width);
    const sl_status status = process_rows(&j, k, SEVERAL_OUTPUTS, learning, next, scores);
    free(all);
    return status;
}

SL_KERNEL(sl_status, sl_learn,
          (sl_learner * m, const sl_crossing *crossing, const sl_batch *batch, size_t *next,
           const sl_scores *scores),
          (m, crossing, batch, next, scores)) {
    return process(m, true, crossing, batch, next, scores);
}

SL_KERNEL(sl_status, sl_score,
          (const sl_learner *m, const sl_crossing *crossing, const sl_batch *batch, size_t *next,
           const sl_scores *scores),
          (m, crossing, batch, next, scores)) {
    sl_learner copy = *m;
    return process(&copy, false, crossing, batch, next, scores);
}
