/* CSV with quotes, a byte at a time. io/kernels/csv_rows.c takes the rows that have none. */
#include "io/split.h"

/* Given an opening quote, returns the separator or newline after its cell: NULL if the quote is
 * literal, and `end` if the text ends first. `*close` receives the closing quote. */
static const char *quoted_end(const char *open, const char *end, char separator,
                              const char **close) {
    const char *at = open + 1;
    for (;; at += 2) { /* a doubled quote does not close the cell */
        at = memchr(at, '"', end - at);
        if (!at || at + 1 == end || at[1] != '"') break;
    }
    *close = at ? at : end;
    /* Tab-separated text often has literal quotes, so two quotes that would join separate rows are
     * not treated as a pair. */
    if (separator == '\t' && memchr(open, '\n', *close - open) && memchr(open, '\t', *close - open))
        return NULL;
    if (!at) return end;
    for (at++; at < end && *at != separator && (*at == ' ' || *at == '\r');) at++;
    return at == end || *at == separator || *at == '\n' ? at : NULL;
}

size_t sl_csv_cut(const char *text, size_t size, sl_dialect dialect) {
    const char *end = text + size, *at = text, *cut = text, *close;
    while (at < end) {
        const char *quote = dialect.quotes ? memchr(at, '"', end - at) : NULL;
        const char *newline = quote ? quote : end;
        while (newline > at && newline[-1] != '\n') newline--;
        if (newline > at) cut = newline;
        if (!quote) break;
        const char *before = quote, *after = NULL;
        while (before > text && before[-1] == ' ' && dialect.separator != ' ') before--;
        if (before == text || before[-1] == dialect.separator || before[-1] == '\n')
            after = quoted_end(quote, end, dialect.separator, &close);
        at = after ? after : quote + 1;
    }
    return cut - text;
}

/* Replaces each doubled quote in [from, to) with a single one, fills the freed bytes with spaces,
 * and returns the new end. */
static char *unquote(char *from, const char *to) {
    char *out = memchr(from, '"', to - from);
    if (!out) return (char *)to;
    for (const char *in = out; in < to; in += 1 + (*in == '"')) *out++ = *in;
    memset(out, ' ', to - out);
    return out;
}

size_t sl_csv_record(char *text, size_t size, sl_dialect dialect, sl_span *cells, size_t room,
                     size_t *next) {
    const char *end = text + size, *close;
    char *at = text;
    for (size_t n = 0;; n++, at++) {
        while (*at == ' ') at++;
        const char *start = at, *stop;
        const char *after =
            *at == '"' && dialect.quotes ? quoted_end(at, end, dialect.separator, &close) : NULL;
        if (after == end && dialect.separator != '\t') {
            *next = 0;
            return 0;
        }
        if (after && after < end) {
            start++;
            stop = unquote(at + 1, close);
            at = (char *)after;
        } else {
            while (*at != dialect.separator && *at != '\n') at++;
            stop = at;
        }
        if (n < room) cells[n] = (sl_span){start - text, stop - text};
        while (*at == ' ' && (at[1] == ' ' || at[1] == '\r' || at[1] == '\n')) at++;
        if (*at == '\r' || (*at == ' ' && at[1] == '\n')) at++;
        if (*at == '\n') {
            *next = at + 1 - text;
            return n + 1;
        }
    }
}
