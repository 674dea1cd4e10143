/* One cell of a table, and what it means as a number, a name or a time.
 *
 * Files, frames and dicts all reach the encoder as cells, so a value means the same wherever it
 * comes from: the text "3.0", the integer 3 and the real 3.0 are one number and have one name. */
#ifndef SL_CELL_H
#define SL_CELL_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/cpu.h"
#include "common/number.h"

typedef enum { SL_MISSING, SL_TEXT, SL_INTEGER, SL_REAL, SL_TIME } sl_cell_kind;

typedef struct {
    sl_cell_kind kind;
    uint32_t length; /* of the text, which is UTF-8, not empty, and has no space at its ends */
    union {
        const char *text;
        int64_t integer;
        double real; /* never NaN; for a time, seconds since 1970 UTC */
    };
} sl_cell;

/* Ways of reading that suit only some columns. A model keeps those of each column that it learnt.
 */
enum {
    SL_ACCOUNTING = 1,     /* (5) and 5- are -5 */
    SL_DURATIONS = 2,      /* 1:30:00, 1h 30m and PT1H30M are numbers of seconds */
    SL_TRAILING_ZEROS = 4, /* 3.1 and 3.10 are two names */
    SL_MARKS_AS_NAMES = 8, /* NA and null are names, and only an empty cell is missing */
    SL_LOCAL_TIMES = 16,   /* a time's offset from UTC is ignored */
    SL_ZONED_TIMES = 32,   /* a time must have a zone */
    SL_LOOSE_LISTS = 64,   /* [1 2], (1, 2) and {1,2} are lists too */
};

/* The pairs of words in which a flag may be written, false first. Pair 0 stands for no flag. */
enum { SL_N_FLAGS = 7 };
extern const char sl_flag_words[SL_N_FLAGS][2][6];

/* How a file spells numbers and dates. Where that is not known, a cell that could be read in two
 * ways ("1,234", "01/02/2024") is not read at all. */
typedef struct {
    char decimal;    /* '.', ',' or 0 */
    char date_order; /* 'd' for day first, 'm' for month first, or 0 */
    char unit[14];   /* may stand before or after a number */
    uint8_t rules;
    uint8_t flag; /* if not 0, the words of any other pair are read as those of this one */
} sl_style;

enum { SL_NAME_BYTES = 32 };

bool sl_is_missing_mark(const char *text, size_t length);
bool sl_unusual_number(const char *text, size_t length, const sl_style *style, double *number);
bool sl_text_time(const char *text, size_t length, const sl_style *style, double *seconds);
bool sl_text_duration(const char *text, size_t length, double *seconds);
sl_cell sl_respell(sl_cell cell, const sl_style *style, char buffer[SL_NAME_BYTES]);

typedef struct {
    int year, month, day, weekday, hour, minute, second; /* Monday is weekday 0 */
} sl_calendar;

sl_calendar sl_calendar_of(double seconds);

SL_INLINE sl_cell sl_text_cell_by(const char *text, size_t length, uint8_t rules) {
    while (length && (uint8_t)text[0] <= ' ') {
        text++;
        length--;
    }
    while (length && (uint8_t)text[length - 1] <= ' ') length--;
    /* Few cells start as "?", "NA", "null", "#N/A", "<NA>" or "\N" do. */
    static const bool starts_mark[256] = {['?'] = 1, ['N'] = 1, ['n'] = 1,
                                          ['#'] = 1, ['<'] = 1, ['\\'] = 1};
    if (!length || (starts_mark[(uint8_t)text[0]] && sl_is_missing_mark(text, length) &&
                    !(rules & SL_MARKS_AS_NAMES)))
        return (sl_cell){.kind = SL_MISSING};
    return (sl_cell){.kind = SL_TEXT, .length = length, .text = text};
}

SL_INLINE sl_cell sl_text_cell(const char *text, size_t length) {
    return sl_text_cell_by(text, length, 0);
}

SL_INLINE sl_cell sl_real_cell(double real) {
    return (sl_cell){.kind = isnan(real) ? SL_MISSING : SL_REAL, .real = real};
}

SL_INLINE sl_cell sl_integer_cell(int64_t integer) {
    return (sl_cell){.kind = SL_INTEGER, .integer = integer};
}

SL_INLINE sl_cell sl_time_cell(double seconds) {
    return (sl_cell){.kind = SL_TIME, .real = seconds};
}

/* A quick test for text that is no number: it starts with a letter, and is none of the words for
 * true, false or a gap. */
SL_INLINE bool sl_is_plain_word(const char *text, size_t length, const sl_style *style) {
    const char first = *text | ' ';
    if ((uint8_t)(first - 'a') >= 26 || *style->unit || style->flag || style->rules) return false;
    return first == 'n' ? length > 4
                        : (first != 't' && first != 'f') || (text[length - 1] | ' ') != 'e';
}

/* Gives a finite number, or NaN for a missing cell. False if the cell is something else. */
SL_INLINE bool sl_cell_number(sl_cell cell, const sl_style *style, double *number) {
    if (cell.kind == SL_TEXT) {
        const char *end = cell.text + cell.length;
        if (sl_is_plain_word(cell.text, cell.length, style)) return false;
        if (style->decimal && sl_read_number(cell.text, end, style->decimal, number) == end)
            return isfinite(*number);
        return sl_unusual_number(cell.text, cell.length, style, number);
    }
    *number = cell.kind == SL_MISSING ? NAN : cell.kind == SL_INTEGER ? cell.integer : cell.real;
    return cell.kind != SL_TIME && !isinf(*number);
}

/* Gives seconds since 1970 UTC, or NaN for a missing cell. False if the cell is something else. */
SL_INLINE bool sl_cell_time(sl_cell cell, const sl_style *style, double *seconds) {
    if (cell.kind == SL_TEXT) return sl_text_time(cell.text, cell.length, style, seconds);
    *seconds = cell.kind == SL_TIME ? cell.real : NAN;
    return cell.kind == SL_TIME || cell.kind == SL_MISSING;
}

/* A quick test for text that may need a canonical spelling: it is short and has a point or a comma,
 * or it has the length and the last letter of "true" or "false". */
SL_INLINE bool sl_may_respell(const char *text, size_t length) {
    if (length > 24) return false;
    uint64_t found = 0, word;
    if (length < 8) {
        for (size_t i = 0; i < length; i++) found |= (text[i] | 2) == '.';
        return found || (length - 4 < 2 && (text[length - 1] | ' ') == 'e');
    }
    for (size_t i = 0; i < length; i += 8) {
        memcpy(&word, text + (i + 8 < length ? i : length - 8), 8);
        word = (word | 0x0202020202020202) ^ 0x2e2e2e2e2e2e2e2e; /* '.' and ',' become zero */
        found |= (word - 0x0101010101010101) & ~word;
    }
    return found & 0x8080808080808080;
}

/* Returns the canonical spelling of a cell as a category. The result is a missing cell, or a text
 * cell that may point into `buffer`. */
SL_INLINE sl_cell sl_cell_name(sl_cell cell, const sl_style *style, char buffer[SL_NAME_BYTES]) {
    if (cell.kind == SL_MISSING) return cell;
    if (cell.kind == SL_TEXT && !style->flag && !sl_may_respell(cell.text, cell.length))
        return cell;
    return sl_respell(cell, style, buffer);
}

#endif
