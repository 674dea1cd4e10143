#include "linear/loss.h"

SL_INLINE void fill(sl_loss loss, float tau, size_t n, const float *restrict scores,
                    float *restrict labels) {
    for (size_t r = 0; r < n; r++) labels[r] = sl_loss_of(loss, tau, scores[r], labels[r]);
}

SL_KERNEL(void, sl_losses,
          (const sl_settings *settings, const sl_batch *batch, const float *scores, float *losses),
          (settings, batch, scores, losses)) {
    const size_t n = batch->size.rows;
    for (size_t r = 0; r < n; r++) losses[r] = batch->rows[r].label;
    if (settings->loss == SL_LOGISTIC)
        fill(SL_LOGISTIC, 0, n, scores, losses);
    else
        fill(settings->loss, settings->tau, n, scores, losses);
}

SL_KERNEL(void, sl_link_scores, (sl_link link, float *scores, size_t n), (link, scores, n)) {
    for (size_t i = 0; i < n; i++) scores[i] = sl_linked(link, scores[i]);
}
