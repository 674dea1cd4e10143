/* Formats whose lines are a label and then sparse features. */
#include "io/split.h"

void sl_split_vw(const char *text, size_t size, char *features, sl_grid *grid) {
    const char *end = text + size, *newline;
    uint32_t line = 0;
    for (const char *at = text; at < end; at = newline + 1, line++) {
        newline = memchr(at, '\n', end - at);
        if (sl_grid_hole(grid, at, 0, line)) {
            memset(features + (at - text), ' ', newline - at);
            continue;
        }
        const char *bar = memchr(at, '|', newline - at), *stop = bar ? bar : newline;
        sl_span *cells = memset(grid->spans + 3 * grid->n_rows, 0, 3 * sizeof *cells);
        memset(features + (at - text), ' ', stop - at);
        size_t n_words = 0;
        while (at < stop) {
            const char *word = at;
            while (at < stop && (uint8_t)*at > ' ') at++;
            if (at == word)
                at++;
            else if (at == bar || *word == '\'')
                cells[2] = (sl_span){word + (*word == '\'') - text, at - text};
            else if (n_words++ < 2)
                cells[n_words - 1] = (sl_span){word - text, at - text};
        }
        if (bar && n_words <= 2)
            grid->lines[grid->n_rows++] = line;
        else if (n_words || cells[2].end)
            sl_grid_fault(grid, SL_NOT_VW, line, 0);
    }
}

void sl_split_libsvm(const char *text, size_t size, sl_grid *grid) {
    const char *end = text + size, *newline;
    uint32_t line = 0;
    for (const char *at = text; at < end; at = newline + 1, line++) {
        newline = memchr(at, '\n', end - at);
        if (sl_grid_hole(grid, at, 0, line)) continue;
        const char *comment = memchr(at, '#', newline - at), *stop = comment ? comment : newline;
        while (at < stop && (uint8_t)*at <= ' ') at++;
        if (at == stop) continue;
        const char *pairs = at;
        while (pairs < stop && (uint8_t)*pairs > ' ' && *pairs != ':') pairs++;
        if (*pairs == ':') pairs = at; /* no label */
        grid->spans[2 * grid->n_rows] = (sl_span){at - text, pairs - text};
        grid->spans[2 * grid->n_rows + 1] = (sl_span){pairs - text, stop - text};
        grid->lines[grid->n_rows++] = line;
    }
}
