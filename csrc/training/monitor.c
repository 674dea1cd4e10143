#include "training/monitor.h"

#include <math.h>
#include <stdbool.h>

#define LOSS_ODDS 1e10  /* on steady data a row starts a false alarm with a chance below 1e-10 */
#define LOSS_MARGIN 1.1 /* for the error of the mean */
#define LOSS_MEMORY 8192.
#define LOSS_LEAST_ROWS 200
#define LOSS_CALM_ROWS 1000

/* Bets that each loss is above the mean, and raises an alarm once the winnings of any run of rows
 * pass the odds (Ville's inequality). A bold stake sees a small rise in steady losses, and a timid
 * one a rise in losses that are mostly near zero. No row can more than quadruple the winnings. */
size_t sl_test_losses(sl_loss_test *test, const double *losses, size_t n_rows) {
    static const double stakes[SL_LOSS_STAKES] = {0.25, 0.9};
    sl_loss_test t = *test;
    size_t r = 0;
    for (; r < n_rows; r++) {
        const bool is_ready = t.n_rows >= LOSS_LEAST_ROWS && t.calm <= 0 && t.mean > 0;
        const double excess = is_ready ? losses[r] / (LOSS_MARGIN * t.mean) - 1 : 0;
        bool is_alarm = false;
        for (int k = 0; k < SL_LOSS_STAKES; k++) {
            const double won = 1 + stakes[k] * excess, held = t.evidence[k];
            t.evidence[k] = (held > 1 ? held : 1) * (won < 4 ? won : 4);
            is_alarm |= t.evidence[k] > LOSS_ODDS;
        }
        if (is_alarm) {
            t = (sl_loss_test){.calm = LOSS_CALM_ROWS};
            break;
        }
        t.calm -= t.calm > 0;
        const double step = ++t.n_rows < 2 * LOSS_MEMORY ? 2 / (t.n_rows + 1) : 1 / LOSS_MEMORY;
        t.mean = t.mean * (1 - step) + losses[r] * step; /* later rows count for more */
    }
    *test = t;
    return r;
}

/* Over n steady rows, n times the Kullback-Leibler divergence passes these limits with a chance of
 * about 1e-11. A divergence of 0.1 is a population stability index of about 0.2. */
#define SHARE_EVIDENCE 24
#define VALUES_EVIDENCE 35
#define LEAST_DIVERGENCE 0.1

/* Returns above 1 if the counts differ from those of training by much, and beyond doubt. */
static double departure(const double *seen, const double *trained, int n_bins, double evidence) {
    double n = 0, m = 0, sum = 0;
    for (int b = 0; b < n_bins; b++) n += seen[b], m += trained[b] + 1;
    if (!n) return 0;
    for (int b = 0; b < n_bins; b++)
        if (seen[b]) sum += seen[b] * log(seen[b] * m / (n * (trained[b] + 1)));
    /* Training is a sample too, which leaves the evidence of n m / (n + m) rows. */
    return fmin(sum * m / (n + m) / evidence, sum / n / LEAST_DIVERGENCE);
}

static double total(const double *counts, int n_bins) {
    double sum = 0;
    for (int b = 0; b < n_bins; b++) sum += counts[b];
    return sum;
}

/* The departure of the share that `bin` has of itself and the bins before it. */
static double share_departure(const double *seen, const double *trained, int bin) {
    const double now[] = {seen[bin], total(seen, bin)},
                 then[] = {trained[bin], total(trained, bin)};
    const bool has_fallen = now[0] * then[1] < then[0] * now[1];
    return bin == SL_NEW_BIN && has_fallen ? 0 : departure(now, then, 2, SHARE_EVIDENCE);
}

static uint8_t flags_after_test(const sl_column_test *test, const double *trained) {
    double brief[SL_COLUMN_BINS], whole[SL_COLUMN_BINS];
    for (int b = 0; b < SL_COLUMN_BINS; b++)
        brief[b] = test->in_short[b], whole[b] = test->in_long[b];
    /* Values often come in short spells, so only a full long window tests them. */
    const bool is_full = test->n_rows >= SL_LONG_WINDOW;
    const double departures[] = {
        fmax(share_departure(brief, trained, SL_GAP_BIN),
             share_departure(whole, trained, SL_GAP_BIN)),
        fmax(share_departure(brief, trained, SL_NEW_BIN),
             share_departure(whole, trained, SL_NEW_BIN)),
        is_full ? departure(whole, trained, SL_VALUE_BINS, VALUES_EVIDENCE) : 0,
    };
    uint8_t flags = 0;
    for (int k = 0; k < 3; k++) /* a flag comes down only well below the limit, lest it flap */
        flags |= (departures[k] > (test->moved >> k & 1 ? 0.5 : 1)) << k;
    return flags;
}

static inline int bin_of(const sl_column_profile *profile, const uint8_t *known, double cell) {
    int bin = 0;
    if (isnan(cell)) return SL_GAP_BIN;
    if (profile->form == SL_NUMBERS) {
        for (int k = 0; k < SL_VALUE_BINS - 1; k++) bin += cell > profile->marks[k];
        return isinf(cell) ? SL_NEW_BIN : bin;
    }
    if (profile->form != SL_NAMES) return 0;
    const uint64_t bit = (uint64_t)(int64_t)cell % SL_KNOWN_BITS;
    for (int k = 0; k < SL_VALUE_BINS - 1; k++) bin = cell == profile->marks[k] ? k + 1 : bin;
    return known[bit / 8] >> bit % 8 & 1 ? bin : SL_NEW_BIN;
}

void sl_test_column(sl_column_test *test, const sl_column_profile *profile, const uint8_t *known,
                    const double *cells, size_t n_rows, uint8_t *moved) {
    for (size_t r = 0; r < n_rows; r++) {
        const uint64_t n = test->n_rows++;
        const int bin = bin_of(profile, known, cells[r]);
        if (n >= SL_SHORT_WINDOW)
            test->in_short[test->bins[(n - SL_SHORT_WINDOW) % SL_LONG_WINDOW]]--;
        if (n >= SL_LONG_WINDOW) test->in_long[test->bins[n % SL_LONG_WINDOW]]--;
        test->bins[n % SL_LONG_WINDOW] = bin;
        test->in_short[bin]++, test->in_long[bin]++;
        if (test->n_rows % SL_TEST_EVERY == 0)
            test->moved = flags_after_test(test, profile->counts);
        moved[r] = test->moved;
    }
}
