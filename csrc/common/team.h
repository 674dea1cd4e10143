/* Shares the items of a loop among threads, where a loop may last only microseconds.
 *
 * The owner never waits for a helper to arrive, only for items that one has begun. So a busy
 * machine, or a team without helpers, costs no more than a plain loop. */
#ifndef SL_TEAM_H
#define SL_TEAM_H

#include <stdatomic.h>
#include <stddef.h>

typedef void (*sl_task)(void *context, size_t item, size_t thread);

/* A zeroed struct is an open team. */
typedef struct {
    sl_task task;
    void *context;
    atomic_size_t n_unclaimed, n_unfinished;
    atomic_bool is_closed;
} sl_team;

/* Runs the task for each item, from the last to the first. The caller is thread 0. */
void sl_team_run(sl_team *team, sl_task task, void *context, size_t n_items);
/* Takes part in every run as `thread`, which is above 0, until the team is closed. */
void sl_team_help(sl_team *team, size_t thread);

static inline void sl_team_close(sl_team *team) { team->is_closed = 1; }
static inline int sl_team_is_closed(sl_team *team) { return team->is_closed; }

#endif
