/* Encodes a vector of rows at a time. Numbers and categories are done a column at a time, with a
 * row in each lane; then each row collects its features. encode.h defines what they must be. */
#include <stdlib.h>

#include "common/simd.h"
#include "features/encode.h"

/* One feature of each row. A value of zero stands for no feature. */
typedef struct {
    uint32_t hash[SL_LANES];
    float value[SL_LANES];
} slot;

typedef struct {
    const uint32_t *rows; /* SL_LANES of them; the last may be repeated */
    uint32_t *parse_errors;
} tile;

SL_INLINE size_t slots_of(const sl_field *field) {
    return field->kind <= SL_MIXED ? 1 + field->has_coarse + field->has_fine
                                   : field->kind == SL_CATEGORICAL;
}

SL_INLINE uint32_t category_hash(const sl_field *field, const sl_column *column, size_t row) {
    uint32_t hash;
    float value;
    sl_encode_category(field, sl_column_cell(column, row), &column->style,
                       &(sl_out){&hash, &value});
    return hash;
}

/* Not 0 if any of a lane's four bytes is. */
#define ZERO_BYTES(word) (((word) - 0x01010101) & ~(word) & 0x80808080)

/* A field's cells in a tile. All fields are fetched before any is encoded, because a vector that
 * was stored lane by lane cannot be loaded until a while later. */
typedef union {
    struct {
        const char *texts[SL_LANES];
        int32_t lengths[SL_LANES]; /* 0 for a cell that must be read by itself */
    };
    struct {
        double numbers[SL_LANES];
        unsigned others; /* a bit for each cell that is no number */
    };
} cells;

SL_INLINE void fetch_texts(sl_column column, tile t, cells *out) {
    static const char nothing[16];
    for (int k = 0; k < SL_LANES; k++) {
        const sl_cell cell = sl_column_cell(&column, t.rows[k]);
        const bool is_safe =
            cell.kind == SL_TEXT && column.text_end - cell.text >= cell.length + 16;
        out->texts[k] = is_safe ? cell.text : nothing, out->lengths[k] = is_safe ? cell.length : 0;
    }
}

/* The column comes by value, so that no store can alias it. */
SL_INLINE void fetch(const sl_field *field, const sl_column column, tile t, cells *out) {
    sl_prefetch_after(&column, t.rows[SL_LANES - 1]);
    if (field->kind <= SL_MIXED)
        out->others = sl_column_numbers(&column, t.rows, SL_LANES, out->numbers);
    else if (field->kind == SL_CATEGORICAL && column.layout == SL_SPANS && !column.valid)
        fetch_texts(column, t, out); /* the same, without the branches */
    else if (field->kind == SL_CATEGORICAL)
        fetch_texts(column, t, out);
}

/* MurmurHash3 of each lane's text. Names that may need respelling are hashed one by one. */
static void encode_categories(const sl_field *field, const sl_column *column, tile t,
                              const cells *given, slot *out) {
    const char *const *texts = given->texts;
    const int32_t *lengths = given->lengths;
    const vint length = SL_AT(vint, lengths);
    vuint h = SL_SPLAT(vuint, field->seed), marks = {0}, words[4];
    vint left = length, maybe_boolean = {0}, starts_with_zero = {0};
    vuint bits = {0};
    for (int at = 0; sl_lane_bits(left > 0); at += 16) {
        sl_quad quads[SL_LANES];
        SL_UNROLL for (int k = 0; k < SL_LANES; k++) quads[k] =
            SL_AT(sl_quad, texts[k] + (at < lengths[k] ? at : 0));
        sl_from_quads(quads, words);
        if (!at) {
            maybe_boolean = ((words[0] | 0x20202020) == 0x65757274) | /* "true" and "fals" */
                            ((words[0] | 0x20202020) == 0x736c6166);
            starts_with_zero = ((words[0] & 0xff) == '0') & (length > 1);
        }
        for (int j = 0; j < 4 && sl_lane_bits(left > 0); j++, left -= 4) {
            const vuint partial = (SL_SPLAT(vuint, 1) << ((vuint)left << 3 & 24)) - 1;
            vuint word = words[j] & (partial | (vuint)(left > 3)) & (vuint)(left > 0);
            bits |= word;
            /* The letters' parts that words.c joins start with CC, CD, D9, E1 or E3. */
            if (sl_lane_bits((word & 0x80808080) != 0))
                marks |= ZERO_BYTES((word | 0x01010101) ^ 0xcdcdcdcd) |
                         ZERO_BYTES(word ^ 0xd9d9d9d9) |
                         ZERO_BYTES((word | 0x02020202) ^ 0xe3e3e3e3);
            if (field->folds) { /* the two sums differ in their top bit from 'A' to 'Z' */
                marks |= (word & 0x80808080) | (vuint)(length > SL_MAX_FOLDED);
                word |= (((word + 0x3f3f3f3f) ^ (word + 0x25252525)) & 0x80808080) >> 2;
            }
            h ^= SL_MURMUR_SCRAMBLE(word);
            h = SL_SELECT(left > 3, SL_MURMUR_STIR(h), h);
            marks |= ZERO_BYTES((word | 0x02020202) ^ 0x2e2e2e2e); /* '.' and ',' */
        }
    }
    SL_AT(vuint, out->hash) = SL_MURMUR_FINISH(h, (vuint)length);
    SL_AT(vfloat, out->value) = SL_SPLAT(vfloat, 1.0f);
    const vint is_padded = starts_with_zero & ((bits & 0x40404040) == 0); /* it has no letter */
    vint is_odd = (length == 0) | maybe_boolean | is_padded | (marks != 0);
    if (column->style.flag) { /* any word but the flag's own two may be another spelling of them */
        const char (*own)[6] = sl_flag_words[column->style.flag];
        const vuint hashes = SL_AT(vuint, out->hash);
        is_odd |= (hashes != sl_murmur(own[0], strlen(own[0]), field->seed)) &
                  (hashes != sl_murmur(own[1], strlen(own[1]), field->seed));
    }
    for (unsigned odd = sl_lane_bits(is_odd); odd; odd &= odd - 1)
        out->hash[__builtin_ctz(odd)] = category_hash(field, column, t.rows[__builtin_ctz(odd)]);
}

SL_INLINE void encode_bins(const float *edges, int room, uint32_t first, vfloat x, vint is_token,
                           slot *out) {
    vint bin = {0};
    for (int i = 0; i < room && !isnan(edges[i]); i += 4)
        SL_UNROLL for (int j = i; j < i + 4; j++) bin -= edges[j] <= x;
    SL_AT(vuint, out->hash) = (vuint)bin + first;
    SL_AT(vint, out->value) = (vint)SL_SPLAT(vfloat, 1.0f) & is_token;
}

static void encode_numbers(const sl_field *field, const sl_column *column, uint32_t number, tile t,
                           const cells *given, slot *out) {
    const double *numbers = given->numbers;
    unsigned others = given->others;
    float offsets[SL_LANES], values[SL_LANES];
    int32_t differs[SL_LANES];
#pragma omp simd
    for (int k = 0; k < SL_LANES; k++) {
        const double offset = numbers[k] - field->centre;
        offsets[k] = offset, values[k] = sl_scaled(field, offset), differs[k] = -(offset != 0);
    }
    const vfloat x = SL_AT(vfloat, offsets), value = SL_AT(vfloat, values);
    const vint is_missing = x != x;
    const vint is_token = ~is_missing & (SL_AT(vint, differs) | -(int)!field->sparse);
    SL_AT(vuint, out->hash) = field->seed + ((vuint)is_missing & SL_AT_MISSING);
    SL_AT(vfloat, out->value) = SL_SELECT(is_missing, SL_SPLAT(vfloat, 1.0f), value);
    if (field->has_coarse)
        encode_bins(field->coarse, SL_COARSE_EDGES, field->seed + SL_AT_COARSE, x, is_token,
                    out + 1);
    if (field->has_fine)
        encode_bins(field->fine, SL_FINE_EDGES, field->seed + SL_AT_FINE, x, is_token,
                    out + 1 + field->has_coarse);
    others |= sl_lane_bits(~is_missing & ((value >= SL_MAX_VALUE) | (value <= -SL_MAX_VALUE)));
    for (; others; others &= others - 1) {
        const int k = __builtin_ctz(others);
        if (field->kind == SL_MIXED && is_missing[k])
            out->hash[k] = category_hash(field, column, t.rows[k]);
        else if (!t.parse_errors[k])
            t.parse_errors[k] = number;
    }
}

/* Neighbouring fields that a row collects in one go: slots, or else the cell of one field. */
typedef struct {
    uint32_t field, first_slot, n_slots;
    bool ends_group;
} run;

static size_t find_runs(const sl_field *fields, size_t n_fields, run *runs) {
    size_t n_runs = 0, n_slots = 0;
    for (size_t f = 0; f < n_fields; f++) {
        const size_t more = slots_of(&fields[f]);
        if (!f || !more || !runs[n_runs - 1].n_slots || runs[n_runs - 1].ends_group)
            runs[n_runs++] = (run){.field = f, .first_slot = n_slots};
        runs[n_runs - 1].n_slots += more, n_slots += more;
        runs[n_runs - 1].ends_group = f + 1 == n_fields || fields[f + 1].group != fields[f].group;
    }
    return n_runs;
}

typedef struct {
    const sl_field *fields;
    const sl_column *columns;
    const run *runs;
    uint32_t *hashes; /* the slots again, row by row */
    float *values;
    size_t stride;
    size_t n_runs, n_fixed; /* the most features that a tile has, apart from the later kinds */
} layout;

static void transpose_slots(const slot *slots, size_t n_slots, const layout *l) {
    for (size_t s = 0; s < n_slots; s += 4) {
        vuint hashes[4], values[4];
        sl_quad quads[SL_LANES];
        SL_UNROLL for (int j = 0; j < 4; j++) {
            hashes[j] = SL_AT(vuint, slots[s + j].hash);
            values[j] = SL_AT(vuint, slots[s + j].value);
        }
        sl_to_quads(hashes, quads);
        SL_UNROLL for (int k = 0; k < SL_LANES; k++) SL_AT(sl_quad, l->hashes + k * l->stride + s) =
            quads[k];
        sl_to_quads(values, quads);
        SL_UNROLL for (int k = 0; k < SL_LANES; k++) SL_AT(sl_quad, l->values + k * l->stride + s) =
            quads[k];
    }
}

SL_INLINE void emit_slots(const uint32_t *hashes, const float *values, size_t count, sl_out *out) {
    for (size_t s = 0; s < count; s += SL_LANES) {
        const vint is_within = sl_lane_numbers() < (uint32_t)(count - s);
        const unsigned kept = sl_lane_bits(is_within & (SL_AT(vfloat, values + s) != 0));
        sl_store_kept(out->hash, SL_AT(vuint, hashes + s), kept);
        sl_store_kept(out->value, SL_AT(vuint, values + s), kept);
        out->hash += __builtin_popcount(kept), out->value += __builtin_popcount(kept);
    }
}

static bool collect_row(const layout *l, tile t, int lane, sl_batch *batch) {
    const size_t first_section = batch->size.sections, first = batch->size.features;
    sl_out out = {batch->hashes + first, batch->values + first};
    size_t start = first;
    for (const run *r = l->runs; r < l->runs + l->n_runs && !t.parse_errors[lane]; r++) {
        const sl_field *field = &l->fields[r->field];
        const size_t at = lane * l->stride + r->first_slot;
        emit_slots(l->hashes + at, l->values + at, r->n_slots, &out);
        if (!r->n_slots) {
            const sl_column *column = &l->columns[r->field];
            const sl_outcome outcome = sl_encode_cell(field, sl_column_cell(column, t.rows[lane]),
                                                      &column->style, l->n_fixed, batch, &out);
            if (outcome == SL_NO_ROOM) return false;
            if (outcome == SL_PARSE_ERROR) t.parse_errors[lane] = r->field + 1;
        }
        const size_t end = out.hash - batch->hashes;
        if (r->ends_group && end > start)
            batch->sections[batch->size.sections++] = (sl_section){start, field->group},
            start = end;
    }
    batch->size.features = t.parse_errors[lane] ? first : start;
    if (t.parse_errors[lane]) batch->size.sections = first_section;
    batch->rows[batch->size.rows++] =
        (sl_row){.label = NAN, .weight = 1, .section = first_section, .tag = batch->size.tag_bytes};
    return true;
}

SL_KERNEL(ptrdiff_t, sl_encode_rows,
          (const sl_field *fields, const sl_column *columns, size_t n_fields, const uint32_t *rows,
           size_t n_rows, sl_batch *batch, uint32_t *parse_errors),
          (fields, columns, n_fields, rows, n_rows, batch, parse_errors)) {
    run *runs = malloc((n_fields + 1) * sizeof *runs);
    const size_t stride = 3 * n_fields + SL_LANES;
    slot *slots = calloc(2 * stride, sizeof *slots); /* the second half holds them row by row */
    cells *fetched = malloc((n_fields + 1) * sizeof *fetched);
    if (!runs || !slots || !fetched) return free(runs), free(slots), free(fetched), -1;
    uint32_t *hashes = (uint32_t *)(slots + stride);
    const layout l = {fields,
                      columns,
                      runs,
                      hashes,
                      (float *)(hashes + SL_LANES * stride),
                      stride,
                      find_runs(fields, n_fields, runs),
                      SL_LANES * SL_FIXED_FEATURES * n_fields};
    size_t n_slots = 0;
    for (size_t f = 0; f < n_fields; f++) n_slots += slots_of(&fields[f]);
    /* Room for the usual rows at once, since growing step by step would copy them. */
    sl_batch_reserve(batch, (sl_batch_size){n_rows, n_rows, n_rows * n_slots / 3 * 2, 0});
    bool has_room = true;
    ptrdiff_t n_parse_errors = 0;
    for (size_t first = 0; first < n_rows && has_room; first += SL_LANES) {
        const size_t count = n_rows - first < SL_LANES ? n_rows - first : SL_LANES;
        uint32_t lanes[SL_LANES], lane_errors[SL_LANES] = {0};
        for (size_t k = 0; k < SL_LANES; k++) lanes[k] = rows[first + (k < count ? k : count - 1)];
        const tile t = {lanes, lane_errors};
        for (size_t f = 0; f < n_fields; f++) fetch(fields + f, columns[f], t, fetched + f);
        slot *out = slots;
        for (size_t f = 0; f < n_fields; out += slots_of(&fields[f++])) {
            for (size_t s = out - slots, end = s + slots_of(fields + f); s < end; s++) {
                sl_prefetch_to_write(batch->hashes, 4 * (batch->size.features + SL_LANES * s));
                sl_prefetch_to_write(batch->values, 4 * (batch->size.features + SL_LANES * s));
            }
            if (fields[f].kind <= SL_MIXED)
                encode_numbers(fields + f, columns + f, f + 1, t, fetched + f, out);
            if (fields[f].kind == SL_CATEGORICAL)
                encode_categories(fields + f, columns + f, t, fetched + f, out);
        }
        transpose_slots(slots, out - slots, &l);
        has_room = sl_batch_reserve(batch, (sl_batch_size){count, count * l.n_runs, l.n_fixed, 0});
        for (size_t k = 0; k < count && has_room; k++) {
            has_room = collect_row(&l, t, k, batch);
            n_parse_errors += (parse_errors[first + k] = lane_errors[k]) != 0;
        }
    }
    free(runs), free(slots), free(fetched);
    if (has_room) sl_batch_seal(batch);
    return has_room ? n_parse_errors : -1;
}
