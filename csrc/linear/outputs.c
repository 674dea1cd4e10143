#include "linear/outputs.h"

#include "linear/weights.h"

void sl_probabilities(const float *scores, size_t n_rows, size_t n_outputs, size_t n_classes,
                      bool softmax, double *p) {
    for (size_t r = 0; r < n_rows && n_classes; r++, scores += n_outputs, p += n_classes) {
        size_t known = n_classes == 1 ? 1 : n_outputs == 1 ? 2 : n_outputs;
        if (n_classes == 1) {
            p[0] = 1;
        } else if (n_outputs == 1) {
            const double odds = exp(sl_min(sl_max(scores[0], -700), 700));
            p[0] = 1 / (1 + odds), p[1] = odds * p[0];
        } else {
            /* Exponentials or sigmoids over their sum, with the largest factored out so that none
             * underflows. */
            float top = scores[0];
            for (size_t c = 1; c < known; c++) top = sl_max(top, scores[c]);
            if (!softmax) top = sl_min(top, 0);
            const double base = softmax ? 0 : expf(top);
            double sum = 0;
            for (size_t c = 0; c < known; c++)
                sum += p[c] = 1 / (base + expf(sl_min(top - scores[c], 80)));
            for (size_t c = 0; c < known; c++) p[c] *= 1 / sum;
        }
        while (known < n_classes) p[known++] = 0;
    }
}
