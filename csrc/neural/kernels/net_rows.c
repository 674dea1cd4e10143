/* Takes rows through the network in steps. Threads first share out a step's rows, to score them and
 * work out their gradients. They then share out the weights, so that each of those takes the rows
 * in order, whatever the threads. */
#include <stdlib.h>

#include "linear/kernels/change_detection.h"
#include "neural/kernels/update.h"

#define ADMISSION_ROWS 3.f
/* The bounds of the first weights, before they are shared among features or factors. */
#define FIRST_EMBEDDING 0.5f
#define FIRST_FACTORS 0.15f
#define SMALL_SLOPE 0.5f /* as a share of the root mean square of all slopes */
#define MOST_BOOST 16.f

enum {
    AGE_PER_BATCH_ROW = 256,
    STEP_FEATURES = 1 << 16, /* a step has no more, unless in a single row */
    PER_CALL = 1 << 20,      /* features; then the caller may look for a signal */
    SCORED_TOGETHER = 8,     /* rows, whose cache misses overlap */
    CACHED_FLOATS = 1 << 18, /* fewer in the embeddings need no prefetching */
};

/* The rows [first, first + n_rows) of a batch. */
typedef struct {
    sl_net *net;
    bool learning;
    const sl_batch *batch;
    float *scores;
    size_t first, n_rows, n_parts;
    trace *traces;
    size_t most_rows, most_features; /* for which the traces have room */
    float admission;                 /* the count at which a feature gets an embedding */
} step;

/* Sets the step's rows, at most `wanted`, and makes room for their traces. False without memory. */
static bool choose_rows(step *s, size_t first, size_t wanted) {
    const sl_batch *b = s->batch;
    size_t n = 0, widest = 0;
    for (; n < wanted && first + n < b->size.rows; n++) {
        const size_t width = sl_row_start(b, first + n + 1) - sl_row_start(b, first + n);
        const size_t wider = width > widest ? width : widest;
        if (n && wider * (n + 1) > STEP_FEATURES) break;
        widest = wider;
    }
    s->first = first;
    s->n_rows = n;
    if (n <= s->most_rows && widest <= s->most_features) return true;
    s->most_rows = n;
    s->most_features = widest + widest / 2;
    const size_t each = lay_out(s->net, s->most_features, NULL, &(trace){0});
    size_t head = 0;
    carve(NULL, &head, n * sizeof(trace));
    free(s->traces);
    if (!(s->traces = aligned_alloc(64, head + n * each))) return false;
    for (size_t r = 0; r < n; r++)
        lay_out(s->net, s->most_features, (char *)s->traces + head + r * each, &s->traces[r]);
    return true;
}

/* A number for each row that is learnt, however the rows are cut into calls. */
SL_INLINE double clock_of(const step *s, size_t r) {
    return s->net->table->drift->state.n_rows + r;
}

SL_INLINE bool is_learnt(const trace *t) { return t->learns && t->boost; }

/* A shuffled row whose class is already near certain is learnt only by chance, and then counts for
 * those that were not. Returns that factor, or 0. The mean gradient stays the same, and its
 * variance grows by at most SMALL_SLOPE^2 / 4. Other losses have few small slopes, or wild large
 * ones. */
SL_INLINE float boost_of(const step *s, size_t r) {
    const sl_fm *m = s->net->table;
    const trace *t = &s->traces[r];
    const bool may_skip = m->settings.loss == SL_LOGISTIC && s->n_rows > 1 && !t->has_newcomers;
    if (!(may_skip && t->miss.is_off)) return t->miss.is_off;
    const float small = SMALL_SLOPE * sqrtf(m->squares / m->count);
    const float boost = sl_min(sl_max(small / fabsf(t->miss.slope), 1), MOST_BOOST);
    const float draw = (sl_random(m->settings.seed, clock_of(s, r)) >> 40) * 0x1p-24f;
    return draw * boost < 1 ? boost : 0;
}

SL_INLINE void read_row(const step *s, size_t r) {
    const sl_net *net = s->net;
    const sl_row *row = &s->batch->rows[s->first + r];
    const float *values = s->batch->values + sl_row_start(s->batch, s->first + r);
    trace *t = &s->traces[r];
    t->learns = s->learning && !isnan(row->label) && !row->held_out && row->weight > 0;
    t->importance = row->weight / net->table->settings.usual_weight;
    read_features(net, values, s->admission, sl_random(net->table->settings.seed, clock_of(s, r)),
                  t);
    find_spans(net, s->batch, s->first + r, t);
}

SL_INLINE void prefetch_embeddings(const sl_net *net, const trace *t) {
    const selection all = shown_embeddings(net, t);
    const size_t used = net->shape.width + used_factors(net);
    if (net->n_embeddings * used < CACHED_FLOATS) return;
    for (size_t i = 0; i < t->n_embedded; i++)
        for (size_t k = 0; k < used; k += SL_FM_LANES)
            __builtin_prefetch(row_at(all, t->embedded[i]) + k);
}

SL_INLINE void score_row(const step *s, size_t r) {
    const sl_net *net = s->net;
    const sl_row *row = &s->batch->rows[s->first + r];
    trace *t = &s->traces[r];
    float *scores = s->scores + (s->first + r) * net->shape.n_outputs;
    score_pairs(net, t);
    score_layers(net, t);
    const bool is_finite = score_outputs(net, t, row->base, scores);
    t->status = is_finite ? SL_OK : t->learns ? SL_DIVERGED : SL_OVERFLOW;
    t->learns &= is_finite;
    if (!t->learns) return;
    t->miss = miss_of(net, t, scores, row->label);
    t->boost = boost_of(s, r);
    if (is_learnt(t)) backpropagate(net, t);
}

/* Each stage takes all the rows, so that their waits for memory overlap. */
static void trace_rows(void *context, size_t own, size_t thread) {
    (void)thread;
    const step *s = context;
    const size_t n_parts = s->n_parts;
    const sl_net *net = s->net;
    const size_t first = s->n_rows * own / n_parts, end = s->n_rows * (own + 1) / n_parts;
    for (size_t r = first; r < end; r++) find_slots(net, s->batch, s->first + r, &s->traces[r]);
    for (size_t r = first; r < end; r++) read_row(s, r);
    for (size_t r = first; r < end; r++) {
        if (r + 1 < end) prefetch_embeddings(net, &s->traces[r + 1]);
        score_row(s, r);
    }
    if (!s->learning || first == end) return;
    /* Only a new model needs a slope for its rule, and its steps have one row. */
    const float slope = s->n_rows == 1 && s->traces->learns ? s->traces->miss.slope : 1;
    const rule rule = rule_for(net->table, slope * slope);
    for (size_t r = first; r < end; r++) {
        trace *t = &s->traces[r];
        if (is_learnt(t) && !plan_update(net, &rule, sl_dither(clock_of(s, r)), t))
            t->status = SL_DIVERGED;
    }
}

static void update_weights(void *context, size_t own, size_t thread) {
    (void)thread;
    const step *s = context;
    const size_t n_parts = s->n_parts;
    for (size_t r = 0; r < s->n_rows; r++) {
        const trace *t = &s->traces[r];
        if (!is_learnt(t)) continue;
        if (!own) update_linear_part(s->net, t, sl_dither(clock_of(s, r)));
        if (n_parts == 1)
            update_deep_part(s->net, t, (part){0, 1});
        else
            update_deep_part(s->net, t, (part){own, n_parts});
    }
}

SL_INLINE void fill_at_random(float *out, size_t count, float bound, uint64_t stream, size_t from) {
    for (size_t k = 0; k < count; k++)
        out[k] = (int32_t)(sl_random(stream, from + k) >> 32) * (bound * 0x1p-31f);
}

/* Its first weights are a function of the hash and the seed. A wide row starts no noisier. */
static void add_embedding(sl_net *net, sl_fm_slot *slot, uint32_t hash, size_t n_features) {
    const sl_net_shape s = net->shape;
    const uint64_t stream = (uint64_t)net->table->settings.seed << 32 | hash;
    slot->embedding = ++net->n_embeddings;
    float *e = net->embeddings + slot->embedding * (s.width + s.factors_width);
    fill_at_random(e, s.units, FIRST_EMBEDDING / sqrtf(n_features), stream, 0);
    for (size_t g = 0; s.factors_width && g < s.n_fields; g++)
        fill_at_random(e + s.width + g * s.rank_width, s.rank, FIRST_FACTORS / sqrtf(s.rank),
                       stream, s.units + g * s.rank);
}

static void admit_features(const step *s, size_t r, trace *t) {
    sl_net *net = s->net;
    const size_t start = sl_row_start(s->batch, r);
    for (size_t i = 0; i < t->n_features; i++) {
        const uint32_t hash = s->batch->hashes[start + i];
        if (!t->slots[i]->unit) t->slots[i] = sl_fm_take(net->table, hash, 0);
        sl_fm_slot *slot = t->slots[i];
        sl_fm_widen(slot, s->batch->values[start + i]);
        const bool has_room = net->n_embeddings < net->shape.most_embeddings;
        if (!slot->embedding && slot->count >= s->admission && has_room)
            add_embedding(net, slot, hash, t->n_features);
    }
}

/* Groups take the fields in turn, and share them once all are taken. */
static void admit_groups(sl_net *net, const sl_batch *b, size_t r) {
    for (size_t k = b->rows[r].section; k < b->rows[r + 1].section; k++) {
        uint8_t *field = &net->fields[b->sections[k].group];
        if (*field) continue;
        size_t n_groups = 0;
        for (size_t g = 0; g < SL_N_GROUPS; g++) n_groups += net->fields[g] > 0;
        *field = 1 + n_groups % net->shape.n_fields;
        if (*field > net->n_fields_seen) net->n_fields_seen = *field;
    }
}

/* The tests for a change take one slope, so those of the outputs are mixed with fixed signs. */
SL_INLINE float mixed_slope(const sl_net *net, const trace *t) {
    float sum = *t->by_output;
    for (uint32_t c = 1; c < net->shape.n_outputs; c++)
        sum += t->by_output[c] * ((int32_t)(c * 0x9e3779b1u) * 0x1p-31f);
    return t->miss.slope * sum;
}

SL_INLINE void learn_step(step *s) {
    sl_fm *m = s->net->table;
    for (size_t r = 0; r < s->n_rows; r++)
        if (is_learnt(&s->traces[r]) && s->traces[r].has_newcomers)
            admit_features(s, s->first + r, &s->traces[r]);
    sl_team_run(&s->net->team, update_weights, s, s->n_parts);
    for (size_t r = 0; r < s->n_rows; r++) {
        const trace *t = &s->traces[r];
        if (!t->learns) continue;
        if (t->has_newcomers) admit_groups(s->net, s->batch, s->first + r);
        m->squares += squared_slope(m, t, t->importance);
        m->count += t->importance * m->drift->state.inflation;
        sl_drift_update(m->drift, s->batch, s->first + r, UINT32_MAX, t->importance,
                        mixed_slope(s->net, t), t->miss.slope * t->miss.slope, false);
        if (m->drift->state.inflation > SL_MAX_INFLATION) sl_fm_deflate(m);
        if (sl_cycles_are_due(m->drift)) sl_fm_fill_cycles(m);
    }
}

/* A young model takes large steps, which would overshoot if they were added up. */
SL_INLINE size_t rows_per_step(const sl_net *net) {
    return (size_t)fmin(1 + net->table->drift->state.age / AGE_PER_BATCH_ROW, net->batch_rows);
}

SL_KERNEL(sl_status, sl_net_process,
          (sl_net * net, bool learning, const sl_batch *b, size_t *next, float *scores),
          (net, learning, b, next, scores)) {
    const size_t enough = sl_row_start(b, *next) + (size_t)PER_CALL;
    step s = {.net = net, .learning = learning, .batch = b, .scores = scores};
    s.n_parts = learning ? net->threads : 1;
    sl_status status = SL_OK;
    while (*next < b->size.rows && sl_row_start(b, *next) < enough && !status) {
        if (!choose_rows(&s, *next, learning ? rows_per_step(net) : SCORED_TOGETHER)) {
            status = SL_NO_MEMORY;
            break;
        }
        /* As the embeddings run out, ever more common features get the rest. */
        const float left = 1 - (float)net->n_embeddings / net->shape.most_embeddings;
        s.admission = ADMISSION_ROWS / (left * left);
        sl_team_run(&net->team, trace_rows, &s, s.n_parts);
        size_t n_sound = 0;
        while (n_sound < s.n_rows && !(status = s.traces[n_sound].status)) n_sound++;
        s.n_rows = n_sound;
        if (learning) learn_step(&s);
        *next += n_sound;
    }
    free(s.traces);
    return status;
}
