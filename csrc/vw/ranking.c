#include "bandits/exploration.h"
#include "common/number.h"
#include "vw/policy.h"

static int by_action(const void *a, const void *b) {
    const uint32_t left = ((const sl_ranked *)a)->action, right = ((const sl_ranked *)b)->action;
    return (left > right) - (left < right);
}

static int by_cost(const void *a, const void *b) {
    const float left = ((const sl_ranked *)a)->cost, right = ((const sl_ranked *)b)->cost;
    return (left > right) - (left < right);
}

/* Costs that differ only by rounding count as equal, and then the first action comes first. */
static void rank(const float *costs, size_t n, sl_ranked *ranked) {
    for (size_t a = 0; a < n; a++) ranked[a] = (sl_ranked){costs[a], a};
    qsort(ranked, n, sizeof *ranked, by_cost);
    for (size_t first = 0, end = 1; first < n; first = end++) {
        while (end < n && sl_costs_tie(ranked[end].cost, ranked[first].cost, SL_COST_ROUNDING))
            end++;
        if (end > first + 1) qsort(ranked + first, end - first, sizeof *ranked, by_action);
    }
}

/* With up to six decimals. */
static char *write_trimmed(char *out, float value) {
    char *end = sl_write_fixed(out, value);
    if (end - out < 8 || end[-7] != '.') return end;
    while (end[-1] == '0') end--;
    return end - (end[-1] == '.');
}

void sl_write_ranking(const float *costs, const float *values, size_t n, sl_ranked *ranked,
                      sl_buffer *text) {
    rank(costs, n, ranked);
    for (size_t i = 0; i < n; i++) {
        char *out = sl_buffer_room(text, 2 * SL_MAX_FIXED_LENGTH);
        if (!out) return;
        if (i) *out++ = ',';
        out = sl_write_integer(out, ranked[i].action);
        *out++ = ':';
        text->size = write_trimmed(out, values[ranked[i].action]) - text->data;
    }
}
