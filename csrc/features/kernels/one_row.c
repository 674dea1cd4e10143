#include "features/row.h"

enum { READ_AHEAD = 4096 };

static const sl_style plain = {.decimal = '.'};

SL_INLINE bool read_number(sl_cell cell, const sl_style *style, double *x) {
    return sl_cell_number(cell, style, x) && !(fabs(*x) >= SL_MAX_VALUE);
}

static bool encode_loose(uint32_t seed, sl_cell cell, sl_out *out) {
    double x = 0;
    if (read_number(cell, &plain, &x)) {
        sl_emit(out, seed, isnan(x) ? 0 : x);
        return true;
    }
    sl_encode_category(&(sl_field){.seed = seed}, cell, &plain, out);
    return cell.kind == SL_TEXT || cell.kind == SL_TIME;
}

SL_INLINE bool encode_whole_cell(const sl_field *field, uint32_t f, sl_cell cell,
                                 const sl_style *style, sl_out *out) {
    double x = 0;
    if (field->kind <= SL_MIXED && read_number(cell, style, &x)) {
        sl_emit(out, 2 * f, isnan(x) ? 0 : (float)x ? (float)x : SL_ZERO);
        return true;
    }
    if (field->kind == SL_NUMERIC || (field->kind == SL_MIXED && cell.kind != SL_TEXT))
        return false;
    uint32_t hashes[SL_FIXED_FEATURES + 1];
    float values[SL_FIXED_FEATURES + 1];
    sl_out tokens = {hashes, values};
    if (field->kind != SL_DATE)
        sl_encode_category(field, cell, style, &tokens);
    else if (!sl_encode_date(field, cell, style, &tokens))
        return false;
    const uint32_t name = tokens.hash[-1]; /* the hour is a date's last part */
    sl_emit(out, 2 * f + 1, name == field->seed + SL_AT_MISSING ? 0 : (name >> 8) + 1);
    return true;
}

SL_INLINE sl_outcome encode_running(const sl_row_encoder *e, const sl_cells *row, size_t k,
                                    bool learning, sl_batch *batch, sl_out *out) {
    const sl_cell cell = row->cells[k];
    const int f = row->places[k];
    if (cell.kind == SL_MISSING) return SL_ENCODED;
    if (e->running->whole_cells) {
        const bool fits = f >= 0 && encode_whole_cell(e->fields + f, f, cell, row->styles + f, out);
        return fits ? SL_ENCODED : SL_PARSE_ERROR;
    }
    if (f < 0) return encode_loose(row->seeds[k], cell, out) ? SL_ENCODED : SL_PARSE_ERROR;
    const sl_field *field = &e->fields[f];
    if (field->kind > SL_MIXED)
        return sl_encode_cell(field, cell, &row->styles[f], SL_FIXED_FEATURES * row->count, batch,
                              out);
    double x = 0;
    if (!read_number(cell, &row->styles[f], &x)) {
        if (field->kind == SL_NUMERIC || cell.kind != SL_TEXT) return SL_PARSE_ERROR;
        sl_encode_category(field, cell, &row->styles[f], out);
        return SL_ENCODED;
    }
    sl_encode_running_number(e, f, x, learning, out);
    return SL_ENCODED;
}

SL_INLINE void close_section(sl_batch *batch, size_t *start, sl_out out, uint32_t group) {
    const size_t end = out.hash - batch->hashes;
    batch->sections[batch->size.sections] = (sl_section){*start, group};
    batch->size.sections += end > *start;
    *start = end;
}

SL_INLINE uint32_t group_of(const sl_row_encoder *e, const sl_cells *row, size_t k) {
    return row->places[k] < 0 ? 0 : e->fields[row->places[k]].group;
}

SL_INLINE ptrdiff_t running_row(const sl_row_encoder *e, const sl_cells *row, bool learning,
                                sl_batch *batch, size_t *start) {
    sl_out out = {batch->hashes + *start, batch->values + *start};
    for (size_t g = 0; g < e->n_groups; g++) {
        for (size_t k = 0; k < row->count; k++) {
            if (group_of(e, row, k) != e->groups[g]) continue;
            const sl_outcome outcome = encode_running(e, row, k, learning, batch, &out);
            if (outcome) return outcome == SL_PARSE_ERROR ? (ptrdiff_t)k + 1 : -1;
        }
        close_section(batch, start, out, e->groups[g]);
    }
    for (size_t k = 0; e->has_lone_groups && k < row->count; k++) {
        if (!group_of(e, row, k)) continue;
        const sl_outcome outcome = encode_running(e, row, k, learning, batch, &out);
        if (outcome) return outcome == SL_PARSE_ERROR ? (ptrdiff_t)k + 1 : -1;
        close_section(batch, start, out, group_of(e, row, k));
    }
    return 0;
}

SL_INLINE ptrdiff_t fixed_row(const sl_row_encoder *e, const sl_cells *row, sl_cell *cells,
                              sl_batch *batch, size_t *start) {
    sl_out out = {batch->hashes + *start, batch->values + *start};
    memset(cells, 0, e->n_fields * sizeof *cells);
    for (size_t k = 0; k < row->count; k++) cells[row->places[k]] = row->cells[k];
    for (size_t f = 0; f < e->n_fields; f++) {
        const sl_field *field = &e->fields[f];
        const sl_outcome outcome = sl_encode_cell(field, cells[f], &row->styles[f],
                                                  SL_FIXED_FEATURES * e->n_fields, batch, &out);
        if (outcome == SL_NO_ROOM) return -1;
        for (size_t k = 0; outcome && k < row->count; k++)
            if (row->places[k] == (int)f) return k + 1;
        if (f + 1 == e->n_fields || field[1].group != field->group)
            close_section(batch, start, out, field->group);
    }
    return 0;
}

SL_KERNEL(ptrdiff_t, sl_encode_row,
          (const sl_row_encoder *e, const sl_cells *row, bool learning, sl_cell *scratch,
           sl_batch *batch),
          (e, row, learning, scratch, batch)) {
    const size_t most = SL_FIXED_FEATURES * (e->running ? row->count : e->n_fields);
    if (!sl_batch_reserve(batch, (sl_batch_size){1, SL_N_GROUPS + row->count, most, 0})) return -1;
    const sl_batch_size before = batch->size;
    size_t end = before.features;
    const ptrdiff_t fault = e->running ? running_row(e, row, learning, batch, &end)
                                       : fixed_row(e, row, scratch, batch, &end);
    batch->size.features = end;
    batch->rows[batch->size.rows++] = (sl_row){NAN, 1, .section = before.sections};
    if (fault) batch->size = before;
    sl_batch_seal(batch);
    return fault;
}

/* All but `was_outlier`, which a dense row never changes. */
SL_INLINE void put_moments(const sl_running *running, size_t f, sl_moments m) {
    running->counts[f] = m.count;
    running->means[f] = m.mean;
    running->variances[f] = m.variance;
    running->late_means[f] = m.late_mean;
    running->late_variances[f] = m.late_variance;
}

SL_KERNEL(bool, sl_count_row, (const sl_row_encoder *e, const sl_cells *row), (e, row)) {
    sl_running *running = e->running;
    if (!running || running->whole_cells) return false;
    for (size_t k = 0; k < row->count; k++) {
        const int f = row->places[k];
        double x = 0;
        if (f < 0 || e->fields[f].kind > SL_MIXED) continue;
        if (!read_number(row->cells[k], &row->styles[f], &x) || isnan(x)) continue;
        const sl_moments m = sl_moments_with(sl_running_moments(running, f), x);
        put_moments(running, f, m);
        running->were_outliers[f] = m.was_outlier;
    }
    running->n_rows++;
    return true;
}

/* These two write a dense row's values. They return -1 if the row needs the general path, and
 * otherwise whether any value is zero. */
SL_INLINE int running_values(sl_running *running, size_t width, const void *numbers,
                             const bool is_double, const bool learning, float *values) {
    if (!running->standardises) return -1;
    const double count = running->n_rows;
    const double late_count = sl_late_count(count);
    if (learning && (late_count == 0 || sl_late_count(count + 1) == 0)) return -1;
    const sl_running planes = *running;
    int64_t is_odd = 0;
    for (size_t c = 0; c < width; c++) {
        const double x = sl_matrix_value(numbers, is_double, c);
        const sl_moments m = sl_running_moments(&planes, c);
        is_odd |=
            (0 * x + m.count != count) | (learning & (sl_is_outlier(m, x) | (m.was_outlier != 0)));
    }
    if (is_odd) return -1;

    const float limit = sl_running_limit(running->clips, count + learning);
    /* Two short loops, since a processor overlaps the turns of a long one less. */
    if (learning) {
#pragma omp simd
        for (size_t c = 0; c < width; c++) {
            sl_moments m = sl_running_moments(&planes, c);
            m.count = count;
            const double x = sl_matrix_value(numbers, is_double, c);
            put_moments(&planes, c, sl_moments_plainly_with(m, late_count, x));
        }
    }
#pragma omp simd
    for (size_t c = 0; c < width; c++)
        values[c] = sl_standardised(sl_running_moments(&planes, c),
                                    sl_matrix_value(numbers, is_double, c), limit);
    if (learning) running->n_rows++;
    /* Not as reductions of OpenMP, which GCC finishes on the stack, behind all those stores. */
    int has_zeros = 0;
    for (size_t c = 0; c < width; c++) has_zeros |= values[c] == 0;
    return has_zeros;
}

SL_INLINE int fixed_values(const sl_dense_fields *fields, size_t width, const void *numbers,
                           const bool is_double, float *values) {
    const double *centres = fields->centres, *inverse_scales = fields->inverse_scales;
    int has_zeros = 0, has_others = 0;
#pragma omp simd reduction(| : has_zeros, has_others)
    for (size_t c = 0; c < width; c++) {
        values[c] = (sl_matrix_value(numbers, is_double, c) - centres[c]) * inverse_scales[c];
        has_zeros |= values[c] == 0;
        has_others |= !(fabsf(values[c]) < SL_MAX_VALUE);
    }
    return has_others ? -1 : has_zeros;
}

SL_INLINE bool dense_row(sl_running *running, const sl_dense_fields *fields, const sl_matrix *m,
                         size_t r, const bool is_double, bool learning, sl_batch *batch) {
    const size_t width = m->width, bytes = width * (is_double ? 8 : 4);
    const char *row = (const char *)m->values + r * bytes;
    for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(row + READ_AHEAD + at);
    const sl_batch_size *size = &batch->size, *room = &batch->capacity;
    const bool has_room = size->rows + 1 < room->rows && size->sections + 1 < room->sections &&
                          size->features + width < room->features;
    if (!has_room && !sl_batch_reserve(batch, (sl_batch_size){1, 1, width, 0})) return false;
    float *values = batch->values + batch->size.features;
    const int has_zeros = !running ? fixed_values(fields, width, row, is_double, values)
                          : learning
                              ? running_values(running, width, row, is_double, true, values)
                              : running_values(running, width, row, is_double, false, values);
    if (has_zeros < 0) return false;
    memcpy(batch->hashes + batch->size.features, fields->hashes, width * sizeof(uint32_t));
    sl_close_row(batch, width, has_zeros);
    sl_batch_seal(batch);
    return true;
}

SL_KERNEL(bool, sl_encode_dense_row,
          (const sl_row_encoder *e, const sl_dense_fields *fields, const sl_matrix *m, size_t r,
           bool learning, sl_batch *batch),
          (e, fields, m, r, learning, batch)) {
    return m->is_double ? dense_row(e->running, fields, m, r, true, learning, batch)
                        : dense_row(e->running, fields, m, r, false, learning, batch);
}
