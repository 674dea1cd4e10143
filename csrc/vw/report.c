#include "vw/report.h"

#include "common/number.h"
#include "linear/weights.h"

static void count_label(sl_progress *t, float y, double h) {
    t->labelled += h;
    t->label_sum += h * y;
    t->label_squares += h * y * y;
    t->many_labels |= (t->low_label < t->high_label) & (y != t->low_label) & (y != t->high_label);
    t->low_label = sl_min(t->low_label, y);
    t->high_label = sl_max(t->high_label, y);
    t->rises += y > t->last_label;
    t->falls += y < t->last_label;
    t->last_label = y;
}

size_t sl_progress_add(sl_progress *progress, sl_rows rows, const float *losses,
                       const uint32_t *n_features, double limit) {
    sl_progress t = *progress;
    size_t r = rows.first;
    for (; r < rows.end; r++) {
        const sl_row *row = rows.batch->rows + r;
        const double h = row->weight;
        if (row->held_out) {
            t.holdout_loss += h * losses[r];
            t.holdout_weight += h;
            t.holdout_low_label = sl_min(t.holdout_low_label, row->label);
            t.holdout_high_label = sl_max(t.holdout_high_label, row->label);
            continue;
        }
        t.rows++;
        t.features += n_features[r];
        if (isnan(row->label)) {
            t.unlabelled += h;
            t.loss += h * t.unlabelled_loss;
        } else {
            t.loss += h * losses[r];
            count_label(&t, row->label, h);
        }
        if (t.labelled + t.unlabelled >= limit) break;
    }
    *progress = t;
    return r;
}

size_t sl_find_label(sl_rows rows, float one, float other) {
    const sl_row *all = rows.batch->rows;
    size_t r = rows.first;
    while (r < rows.end && all[r].label != one && all[r].label != other) r++;
    return r;
}

void sl_weigh_class(sl_batch *batch, float label, float factor) {
    for (sl_row *row = batch->rows; row < batch->rows + batch->size.rows; row++)
        row->weight *= ((row->label == label) & !row->held_out) ? factor : 1;
}

void sl_binarise(sl_rows rows, const float *scores, float *signs, float *losses) {
    for (size_t r = rows.first; r < rows.end; r++) {
        const float label = rows.batch->rows[r].label;
        signs[r] = 2 * (scores[r] > 0) - 1;
        if (fabsf(label) == 1) losses[r] = signs[r] != label;
    }
}

static size_t highest(const float *values, size_t n) {
    size_t best = 0;
    float top = values[0];
    for (size_t c = 1; c < n; c++) {
        best = values[c] > top ? c : best;
        top = sl_max(values[c], top);
    }
    return best;
}

void sl_choose_classes(sl_rows rows, const sl_classes *classes, const float *values, float *choices,
                       float *losses) {
    for (size_t r = rows.first; r < rows.end; r++) {
        choices[r] = highest(values + r * classes->count, classes->count);
        losses[r] = choices[r] + classes->first_label != rows.batch->rows[r].label;
    }
}

void sl_class_probabilities(sl_rows rows, const sl_classes *classes, const float *scores,
                            float *probabilities, double log_losses[2]) {
    const size_t n = classes->count;
    for (size_t r = rows.first; r < rows.end; r++) {
        const float *s = scores + r * n;
        /* Each logistic is divided by e^shift, so that very low scores do not all give 0. */
        const float top = s[highest(s, n)], shift = top < -50 ? top : 0, one = expf(shift);
        float *p = probabilities + r * n, sum = 0;
        for (size_t c = 0; c < n; c++) {
            p[c] = 1 / (one + expf(shift - s[c]));
            sum += p[c];
        }
        for (size_t c = 0; c < n; c++) p[c] *= 1 / sum;
        const sl_row *row = rows.batch->rows + r;
        if (isnan(row->label)) continue;
        const float c = row->label - classes->first_label, right = c >= 0 && c < n ? p[(int)c] : 0;
        log_losses[row->held_out != 0] += row->weight * (right > 0 ? -logf(right) : 999);
    }
}

static char *put(char *out, const char *text, size_t length) {
    return (char *)memcpy(out, text, length) + length;
}

static char *put_class(char *out, const sl_classes *classes, size_t c) {
    const uint32_t *start = classes->name_starts + c;
    return put(out, classes->names + *start, start[1] - *start);
}

static char *put_each_class(char *out, const sl_classes *classes, const float *values) {
    for (size_t c = 0; c < classes->count; c++) {
        if (c) *out++ = ' ';
        out = sl_write_general(put(put_class(out, classes, c), ":", 1), values[c]);
    }
    return out;
}

void sl_write_predictions(sl_rows rows, sl_line_form form, const sl_classes *classes,
                          const float *values, sl_buffer *text) {
    const size_t n = form == SL_NUMBER ? 0 : classes->count,
                 room = SL_MAX_FIXED_LENGTH + 3 + n * (SL_MAX_GENERAL_LENGTH + 2) +
                        (n ? classes->name_starts[n] : 0);
    const sl_row *row = rows.batch->rows + rows.first;
    for (size_t r = rows.first; r < rows.end; r++, row++) {
        const size_t tag_length = row[1].tag - row->tag;
        char *out = sl_buffer_room(text, room + tag_length);
        if (!out) return;
        if (form == SL_EACH_INDENTED) *out++ = ' ';
        out = form == SL_NUMBER  ? sl_write_fixed(out, values[r])
              : form == SL_CLASS ? put_class(out, classes, values[r])
                                 : put_each_class(out, classes, values + r * n);
        if (tag_length) out = put(put(out, " ", 1), rows.batch->tags + row->tag, tag_length);
        *out++ = '\n';
        text->size = out - text->data;
    }
}
