#include "common/team.h"

#include <sched.h>
#include <stdbool.h>
#include <time.h>

enum { SPINS = 1000, YIELDS = 1000, NAP_NANOSECONDS = 100000 };

/* Waking a thread takes longer than most waits last, so only a long wait sleeps. */
static void wait_a_little(size_t n_waits) {
    if (n_waits > SPINS + YIELDS) {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    } else if (n_waits > SPINS) {
        sched_yield();
    } else {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#endif
    }
}

/* A run cannot end while an item is claimed, so its task is read only after the claim. */
static bool run_an_item(sl_team *team, size_t thread) {
    size_t count = team->n_unclaimed;
    while (count && !atomic_compare_exchange_weak(&team->n_unclaimed, &count, count - 1)) continue;
    if (!count) return false;
    team->task(team->context, count - 1, thread);
    team->n_unfinished--;
    return true;
}

void sl_team_run(sl_team *team, sl_task task, void *context, size_t n_items) {
    if (n_items == 1) {
        task(context, 0, 0);
        return;
    }
    team->task = task;
    team->context = context;
    team->n_unfinished = n_items;
    team->n_unclaimed = n_items;
    while (run_an_item(team, 0)) continue;
    for (size_t n_waits = 0; team->n_unfinished; n_waits++) wait_a_little(n_waits);
}

void sl_team_help(sl_team *team, size_t thread) {
    for (size_t n_waits = 0; !team->is_closed; n_waits++) {
        if (run_an_item(team, thread))
            n_waits = 0;
        else
            wait_a_little(n_waits);
    }
}
