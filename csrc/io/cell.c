#include "io/cell.h"

#include <stdio.h>
#include <strings.h>

static bool is_word(const char *text, size_t length, const char *word) {
    return length == strlen(word) && !strncasecmp(text, word, length);
}

const char sl_flag_words[SL_N_FLAGS][2][6] = {
    {"", ""}, {"no", "yes"}, {"false", "true"}, {"n", "y"}, {"f", "t"}, {"0", "1"}, {"off", "on"}};

/* Returns the pair that has this word, or 0 if none has. */
static int flag_pair(const char *text, size_t length, bool *is_set) {
    for (int pair = 1; length <= 5 && pair < SL_N_FLAGS; pair++) {
        for (int value = 0; value < 2; value++) {
            const char *word = sl_flag_words[pair][value];
            *is_set = value;
            if ((*text | ' ') == *word && is_word(text, length, word)) return pair;
        }
    }
    return 0;
}

bool sl_is_missing_mark(const char *text, size_t length) {
    static const char marks[][5] = {"?",    "NA",   "N/A",  "n/a",  "NaN", "nan",
                                    "null", "NULL", "#N/A", "<NA>", "\\N", "NaT"};
    if (length > 4) return false;
    char padded[5] = {0};
    memcpy(padded, text, length);
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (!memcmp(padded, marks[i], 4)) return true;
    return false;
}

/* The size of the space, no-break space or narrow no-break space at `at`, if there is one. */
static size_t space_at(const char *at, const char *end) {
    if (end - at >= 2 && !memcmp(at, "\xc2\xa0", 2)) return 2;
    if (end - at >= 3 && !memcmp(at, "\xe2\x80\xaf", 3)) return 3;
    return at < end && *at == ' ';
}

/* Parses all of [at, end) as a number whose digits may be grouped in threes, with an optional
 * `unit` at either end. */
static bool read_grouped(const char *at, const char *end, char point, const char *unit,
                         double *number) {
    char plain[64], *out = plain;
    if (end - at >= (ptrdiff_t)sizeof plain) return false;
    if (end - at > 3 && !memcmp(at, "\xe2\x88\x92", 3)) {
        *out++ = '-';
        at += 3;
    } else if (*at == '-' || *at == '+') {
        *out++ = *at++;
    }
    const ptrdiff_t unit_size = strlen(unit);
    if (unit_size && end - at > unit_size) {
        if (!memcmp(at, unit, unit_size)) {
            at += unit_size;
            at += space_at(at, end);
        } else if (!memcmp(end - unit_size, unit, unit_size)) {
            end -= unit_size;
        }
        if (at < end && *at == '-') *out++ = *at++;
    }
    const char *first = at;
    while (at < end && sl_is_digit(*at)) *out++ = *at++;
    const char thousands = point ^ '.' ^ ','; /* whichever of the two is not the decimal mark */
    const bool may_group = at > first && at - first <= 3 && *first != '0';
    while (may_group && at < end) {
        const size_t mark = *at == thousands || *at == '\'' ? 1 : space_at(at, end);
        size_t digits = 0;
        while (mark && at + mark + digits < end && sl_is_digit(at[mark + digits])) digits++;
        if (digits != 3) break;
        memcpy(out, at + mark, 3);
        out += 3;
        at += mark + 3;
    }
    while (at < end && at + space_at(at, end) < end) *out++ = *at++;
    return out > plain && sl_read_number(plain, out, point, number) == out && isfinite(*number);
}

/* Parses a number by the style's decimal mark. If that is unknown, the text must not have two
 * different readings. */
static bool read_styled(const char *text, const char *end, const sl_style *style, double *number) {
    if (style->decimal) return read_grouped(text, end, style->decimal, style->unit, number);
    double other;
    const bool by_point = read_grouped(text, end, '.', style->unit, number);
    if (!read_grouped(text, end, ',', style->unit, &other)) return by_point;
    if (by_point) return other == *number;
    *number = other;
    return true;
}

/* Parses a negative amount as ledgers write it: ($5), $(5), (5) EUR or 5-. */
static bool read_accounting(const char *text, size_t length, const sl_style *style,
                            double *number) {
    char plain[64];
    size_t size = 0;
    if (length >= sizeof plain) return false;
    const char *open = memchr(text, '(', length), *close = memchr(text, ')', length);
    const bool is_enclosed = open && close && open < close;
    if (!is_enclosed && text[length - 1] != '-') return false;
    for (const char *at = text; at < text + length - !is_enclosed; at++)
        if (!is_enclosed || (at != open && at != close)) plain[size++] = *at;
    const sl_cell rest = sl_text_cell(plain, size);
    if (rest.kind != SL_TEXT || !read_styled(rest.text, rest.text + rest.length, style, number))
        return false;
    *number = -*number;
    return *number <= 0;
}

/* Parses a number that has full-width digits and marks, U+FF0B to U+FF19. */
static bool read_full_width(const char *text, size_t length, const sl_style *style,
                            double *number) {
    char plain[64];
    size_t size = 0;
    for (size_t at = 0; at < length; at++) {
        if (size == sizeof plain) return false;
        const bool is_wide = length - at >= 3 && !memcmp(text + at, "\xef\xbc", 2) &&
                             (uint8_t)(text[at + 2] - 0x8b) <= 0x99 - 0x8b;
        if (is_wide) at += 2;
        plain[size++] = is_wide ? (uint8_t)text[at] - 0x8b + '+' : text[at];
    }
    return size < length && read_styled(plain, plain + size, style, number);
}

bool sl_unusual_number(const char *text, size_t length, const sl_style *style, double *number) {
    const char first = *text | ' ';
    if (style->rules & SL_DURATIONS && sl_text_duration(text, length, number)) return true;
    bool is_set;
    if (style->flag && flag_pair(text, length, &is_set)) {
        *number = is_set;
        return true;
    }
    if (is_word(text, length, "true") || is_word(text, length, "false")) {
        *number = first == 't';
        return true;
    }
    /* These words could be categories, so they mean a missing value only in a numeric column. */
    static const char gaps[][5] = {"none", "null", "nan", "na", "n/a", "-", "--", "."};
    for (size_t i = 0; length <= 4 && i < sizeof gaps / sizeof *gaps; i++) {
        if (is_word(text, length, gaps[i])) {
            *number = NAN;
            return true;
        }
    }
    if (!*style->unit && (uint8_t)(first - 'a') < 26) return false;
    return read_styled(text, text + length, style, number) ||
           (style->rules & SL_ACCOUNTING && read_accounting(text, length, style, number)) ||
           (memchr(text, 0xef, length) && read_full_width(text, length, style, number));
}

static char *write_real(char *out, double real) {
    const bool is_single = (float)real == real;
    if (real < 0) *out++ = '-';
    real = fabs(real);
    double scale = 1;
    for (int decimals = 0; decimals <= 9 && real * scale < 1e18; decimals++, scale *= 10) {
        const uint64_t scaled = llrint(real * scale);
        if (scaled / scale != real && !(is_single && (float)(scaled / scale) == real)) continue;
        out = sl_write_integer(out, scaled / (uint64_t)scale);
        if (decimals) *out++ = '.';
        return sl_write_digits(out, scaled, decimals);
    }
    const int length = snprintf(out, SL_NAME_BYTES - 1, "%.14g", real);
    char *comma = memchr(out, ',', length); /* under some locales */
    if (comma) *comma = '.';
    return out + length;
}

static char *write_time(char *out, double seconds) {
    const sl_calendar t = sl_calendar_of(seconds);
    const int parts[] = {t.month, t.day, t.hour, t.minute, t.second};
    out = sl_write_digits(out, t.year, 4);
    for (int i = 0; i < (t.hour || t.minute || t.second ? 5 : 2); i++) {
        *out++ = "-- ::"[i];
        out = sl_write_digits(out, parts[i], 2);
    }
    return out;
}

static sl_cell canonical(sl_cell cell, const sl_style *style, char buffer[SL_NAME_BYTES]) {
    if (cell.kind == SL_TEXT) {
        if (is_word(cell.text, cell.length, "true")) return sl_text_cell("true", 4);
        if (is_word(cell.text, cell.length, "false")) return sl_text_cell("false", 5);
        const char *end = cell.text + cell.length;
        const char point = style->decimal == ',' ? ',' : '.';
        const bool is_code = cell.length > 1 && cell.text[0] == '0' && sl_is_digit(cell.text[1]);
        if (style->rules & SL_TRAILING_ZEROS && cell.length > 2 && end[-1] == '0' &&
            end[-2] != point)
            return cell;
        double real = 0;
        if (is_code || sl_read_number(cell.text, end, point, &real) != end) return cell;
        cell = sl_real_cell(real);
    }
    char *end = buffer;
    if (cell.kind == SL_INTEGER) {
        if (cell.integer < 0) *end++ = '-';
        end = sl_write_integer(end,
                               cell.integer < 0 ? -(uint64_t)cell.integer : (uint64_t)cell.integer);
    } else {
        end = cell.kind == SL_TIME ? write_time(end, cell.real) : write_real(end, cell.real);
    }
    return (sl_cell){.kind = SL_TEXT, .length = end - buffer, .text = buffer};
}

sl_cell sl_respell(sl_cell cell, const sl_style *style, char buffer[SL_NAME_BYTES]) {
    if (cell.kind != SL_TEXT || sl_may_respell(cell.text, cell.length))
        cell = canonical(cell, style, buffer);
    /* No two pairs have a word of the same length and first letter. */
    for (int value = 0; style->flag && value < 2; value++) {
        const char *own = sl_flag_words[style->flag][value];
        if ((*cell.text | ' ') == *own && cell.length <= 5 && own[cell.length - 1] &&
            !own[cell.length])
            return cell;
    }
    bool is_set;
    const int pair = style->flag ? flag_pair(cell.text, cell.length, &is_set) : 0;
    if (!pair) return cell;
    const char *word = sl_flag_words[style->flag][is_set];
    return sl_text_cell(word, strlen(word));
}
