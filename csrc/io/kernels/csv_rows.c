/* Splits CSV by finding its separators 64 bytes at a time. csv.c takes the rows with quotes. */
#include <strings.h>

#include "common/simd.h"
#include "io/split.h"

SL_KERNEL(size_t, sl_count_lines, (const char *text, size_t size), (text, size)) {
    size_t count = 0, i = 0;
    for (; i + 64 <= size; i += 64) count += __builtin_popcountll(sl_bytes_equal(text + i, '\n'));
    for (; i < size; i++) count += text[i] == '\n';
    return count;
}

static sl_span trimmed(const char *text, sl_span span) {
    while (span.start < span.end && (uint8_t)text[span.start] <= ' ') span.start++;
    while (span.start < span.end && (uint8_t)text[span.end - 1] <= ' ') span.end--;
    return span;
}

static bool all_blank(const char *text, size_t from, size_t to, char separator) {
    for (size_t i = from; i < to; i++)
        if ((uint8_t)text[i] > ' ' && text[i] != separator) return false;
    return true;
}

static bool is_header(const char *text, const sl_span *cells, size_t width, const char *header) {
    for (size_t c = 0; c < width; c++) {
        const sl_span span = trimmed(text, cells[c]);
        const size_t length = span.end - span.start;
        if (length && (text[span.start] | ' ') != (*header | ' ')) return false;
        if ((size_t)(strchr(header, 1) - header) != length) return false;
        if (strncasecmp(text + span.start, header, length)) return false;
        header += length + 1;
    }
    return true;
}

/* Splits the line at `start` and returns its width, or 0 if it has a quote. */
SL_INLINE size_t split_plain(const char *text, size_t start, sl_dialect dialect, sl_span *cells,
                             size_t room, size_t *next) {
    size_t n = 0;
    for (size_t at = start;; at += 64) {
        const uint64_t newlines = sl_bytes_equal(text + at, '\n');
        const uint64_t in_line = newlines ^ (newlines - 1);
        if (dialect.quotes && sl_bytes_equal(text + at, '"') & in_line) return 0;
        uint64_t ends = (sl_bytes_equal(text + at, dialect.separator) | newlines) & in_line;
        if (n + __builtin_popcountll(ends) > room) return 0;
        for (; ends; ends &= ends - 1) {
            const size_t end = at + __builtin_ctzll(ends);
            cells[n++] = (sl_span){start, end};
            start = end + 1;
        }
        if (newlines) {
            *next = start;
            return n;
        }
    }
}

/* Returns the row's width without its trailing empty cells, but at least `expected` if it had that
 * many. */
static size_t without_empty_end(const char *text, size_t next, size_t width, size_t expected,
                                char separator) {
    for (size_t i = next - 1; width > expected && i--;) {
        if (text[i] == separator)
            width--;
        else if ((uint8_t)text[i] > ' ')
            break;
    }
    return width;
}

SL_KERNEL(void, sl_split_csv,
          (char *text, size_t size, sl_dialect dialect, const char *header, sl_grid *grid),
          (text, size, dialect, header, grid)) {
    uint32_t next_line = 0;
    for (size_t start = 0, next; start < size; start = next) {
        const uint32_t line = next_line++;
        /* Skip a byte order mark, which concatenated files can have on any line. */
        if (!memcmp(text + start, "\xef\xbb\xbf", 3)) start += 3;
        sl_span *cells = grid->spans + grid->n_rows * grid->width;
        size_t width = dialect.separator == ' '
                           ? 0
                           : split_plain(text, start, dialect, cells, grid->width, &next);
        if (!width) {
            width = sl_csv_record(text + start, size - start, dialect, cells, grid->width, &next);
            if (!next) { /* only this line is bad, not all that the quote would swallow */
                sl_grid_fault(grid, SL_OPEN_QUOTE, line, 0);
                next = (char *)memchr(text + start, '\n', size - start) + 1 - text;
                continue;
            }
            for (size_t c = 0; c < width && c < grid->width; c++) {
                cells[c].start += start;
                cells[c].end += start;
            }
            next_line += sl_count_lines(text + start, next - 1);
            next += start;
            width = without_empty_end(text, next, width, grid->width, dialect.separator);
            if (width < grid->width && dialect.separator == '\t' && next_line == line + 1) {
                /* If the row has the right width when quotes are literal, read it that way. */
                const sl_dialect literal = {.separator = '\t'};
                if (split_plain(text, start, literal, cells, grid->width, &next) == grid->width)
                    width = grid->width;
            }
        }
        if (sl_grid_hole(grid, text + start, dialect.separator, line)) continue;
        if (all_blank(text, start, next, dialect.separator)) continue;
        if (width != grid->width)
            sl_grid_fault(grid, SL_WRONG_WIDTH, line, width);
        else if (!header || !is_header(text, cells, width, header))
            grid->lines[grid->n_rows++] = line;
    }
}
