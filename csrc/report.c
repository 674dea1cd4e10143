#include "report.h"

#include "number.h"
#include "weights.h"

static void count_label(sl_tally *t, float y, double h) {
    t->labelled += h, t->label_sum += h * y, t->label_squares += h * y * y;
    t->many_labels |= (t->low_label < t->high_label) & (y != t->low_label) & (y != t->high_label);
    t->low_label = sl_min(t->low_label, y), t->high_label = sl_max(t->high_label, y);
    t->rises += y > t->last_label, t->falls += y < t->last_label;
    t->last_label = y;
}

size_t sl_tally_rows(sl_tally *tally, const sl_batch *batch, const float *losses,
                     const uint32_t *n_features, size_t first, double limit) {
    sl_tally t = *tally;
    size_t r = first;
    for (; r < batch->size.rows; r++) {
        const sl_row *row = batch->rows + r;
        const double h = row->weight;
        if (n_features[r] == SL_SKIPPED) continue;
        if (row->held_out) {
            t.held_loss += h * losses[r], t.held_weight += h;
            t.held_low_label = sl_min(t.held_low_label, row->label);
            t.held_high_label = sl_max(t.held_high_label, row->label);
            continue;
        }
        t.rows++, t.features += n_features[r];
        if (isnan(row->label))
            t.unlabelled += h;
        else
            t.loss += h * losses[r], count_label(&t, row->label, h);
        if (t.labelled + t.unlabelled >= limit) break;
    }
    *tally = t;
    return r;
}

void sl_binarise(const sl_batch *batch, const float *scores, float *signs, float *losses) {
    for (size_t r = 0; r < batch->size.rows; r++) {
        const float label = batch->rows[r].label;
        signs[r] = 2 * (scores[r] > 0) - 1;
        if (fabsf(label) == 1) losses[r] = signs[r] != label;
    }
}

size_t sl_write_predictions(char *out, const sl_batch *batch, const float *values,
                            const uint32_t *n_features, size_t n_rows) {
    char *end = out;
    for (size_t r = 0; r < n_rows; r++) {
        if (n_features[r] == SL_SKIPPED) continue;
        end = sl_write_fixed(end, values[r]);
        const size_t tag = batch->rows[r].tag, tag_length = batch->rows[r + 1].tag - tag;
        if (tag_length) {
            *end++ = ' ';
            end = (char *)memcpy(end, batch->tags + tag, tag_length) + tag_length;
        }
        *end++ = '\n';
    }
    return end - out;
}
