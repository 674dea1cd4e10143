/* Dates as people write them, and the calendar. Day counts follow Hinnant's civil algorithms. */
#include <strings.h>

#include "io/cell.h"

enum { DAY = 86400, DAYS_PER_ERA = 146097, DAYS_BEFORE_1970 = 719468 };

static int64_t days_since_1970(int year, int month, int day) {
    year -= month <= 2; /* years start in March, so that the leap day comes last */
    const int of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    return year * 365LL + year / 4 - year / 100 + year / 400 + of_year - DAYS_BEFORE_1970;
}

sl_calendar sl_calendar_of(double seconds) {
    const double first = -62135596800, last = 253402300799; /* of the years 1 to 9999 */
    const int64_t since = (int64_t)(fmin(fmax(seconds, first), last) - first);
    const int64_t days = since / DAY + (int64_t)first / DAY + DAYS_BEFORE_1970;
    const int of_era = days % DAYS_PER_ERA, of_day = since % DAY;
    const int year = (of_era - of_era / 1460 + of_era / 36524 - of_era / 146096) / 365;
    const int of_year = of_era - (365 * year + year / 4 - year / 100);
    const int from_march = (5 * of_year + 2) / 153, month = (from_march + 2) % 12 + 1;
    return (sl_calendar){.year = year + days / DAYS_PER_ERA * 400 + (month <= 2),
                         .month = month,
                         .day = of_year - (153 * from_march + 2) / 5 + 1,
                         .weekday = since / DAY % 7,
                         .hour = of_day / 3600,
                         .minute = of_day / 60 % 60,
                         .second = of_day % 60};
}

typedef struct {
    const char *at, *end;
} cursor;

typedef struct {
    int value, digits; /* a month's name has no digits */
} part;

static bool is_digit(const cursor *c) { return c->at < c->end && (uint8_t)(*c->at - '0') <= 9; }

static bool skip(cursor *c, const char *word) {
    const size_t length = strlen(word);
    if ((size_t)(c->end - c->at) < length || strncasecmp(c->at, word, length)) return false;
    c->at += length;
    return true;
}

static char skip_one_of(cursor *c, const char *marks) {
    for (; c->at < c->end && *marks; marks++)
        if (*c->at == *marks) return *c->at++;
    return 0;
}

static part read_digits(cursor *c, int most) {
    part p = {0, 0};
    for (; p.digits < most && is_digit(c); p.digits++) p.value = p.value * 10 + *c->at++ - '0';
    return p;
}

static void skip_weekday(cursor *c) {
    static const char *const days[7][2] = {{"mon", "day"},   {"tue", "sday"}, {"wed", "nesday"},
                                           {"thu", "rsday"}, {"fri", "day"},  {"sat", "urday"},
                                           {"sun", "day"}};
    for (int d = 0; d < 7 && !is_digit(c); d++)
        if (skip(c, days[d][0])) {
            skip(c, days[d][1]);
            skip(c, ",");
            skip(c, " ");
            return;
        }
}

static bool read_part(cursor *c, part *p) {
    static const char *const months[12][2] = {{"jan", "uary"}, {"feb", "ruary"}, {"mar", "ch"},
                                              {"apr", "il"},   {"may", ""},      {"jun", "e"},
                                              {"jul", "y"},    {"aug", "ust"},   {"sep", "tember"},
                                              {"oct", "ober"}, {"nov", "ember"}, {"dec", "ember"}};
    *p = read_digits(c, 4);
    if (p->digits) return p->digits != 3 && !is_digit(c);
    for (int m = 0; m < 12; m++) {
        if (skip(c, months[m][0])) {
            skip(c, months[m][1]);
            p->value = m + 1;
            return true;
        }
    }
    return false;
}

static bool read_date(cursor *c, char order, int64_t *days) {
    part a, b, last = {1, 1}, year, month, day;
    skip_weekday(c);
    if (!read_part(c, &a)) return false;
    if (a.digits == 4 && a.value && c->end - c->at <= 3 && (skip(c, "q") || skip(c, "-q"))) {
        const char quarter = skip_one_of(c, "1234"); /* as in 2024Q1 */
        if (quarter) *days = days_since_1970(a.value, 3 * (quarter - '1') + 1, 1);
        return quarter;
    }
    const char mark = skip_one_of(c, "-/. ");
    if (!mark || !read_part(c, &b)) return false;
    const bool named = !a.digits || !b.digits;
    if (mark == ' ' && !named) return false;
    if (c->at == c->end) { /* a month alone: 2024-01, Jan 2024 */
        if (a.digits == 4 ? b.digits == 1 || mark == '.' : a.digits || b.digits != 4) return false;
        year = a.digits ? a : b;
        month = a.digits ? b : a;
        day = last;
    } else {
        skip_one_of(c, ",");
        if (skip_one_of(c, "-/. ") != mark || !read_part(c, &last) || !last.digits) return false;
        if (a.digits == 4) {
            year = a;
            month = b;
            day = last;
        } else {
            /* Without this, a version such as 1.2.10 would be a date. */
            const bool is_plain = named || mark == '/' || (mark == '.' && a.digits + b.digits == 4);
            if (last.digits == 1 || (last.digits == 2 && !is_plain)) return false;
            if (named)
                order = a.digits ? 'd' : 'm';
            else if (mark == '.')
                order = 'd';
            else if (!order && a.value != b.value && a.value <= 12 && b.value <= 12)
                return false;
            else if (!order)
                order = a.value > 12 ? 'd' : 'm';
            year = last;
            month = order == 'd' ? b : a;
            day = order == 'd' ? a : b;
            if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900; /* as POSIX */
        }
    }
    if (!year.value || month.value < 1 || month.value > 12 || !day.digits || !day.value)
        return false;
    *days = days_since_1970(year.value, month.value, day.value);
    return day.value <= 28 || sl_calendar_of(*days * (double)DAY).day == day.value;
}

static bool read_clock(cursor *c, uint8_t rules, double *seconds) {
    part hour = read_digits(c, 2), second = {0, 2};
    if (!hour.digits || !skip_one_of(c, ":")) return false;
    const part minute = read_digits(c, 2);
    if (minute.digits != 2) return false;
    if (skip_one_of(c, ":")) second = read_digits(c, 2);
    double fraction = 0, unit = 1;
    if (skip_one_of(c, ".,")) {
        while (is_digit(c)) {
            unit /= 10;
            fraction += (*c->at++ - '0') * unit;
        }
    }
    skip_one_of(c, " ");
    int offset = 0;
    const char *zone = c->at;
    if (c->at < c->end) {
        if (skip(c, "am"))
            hour.value %= 12;
        else if (skip(c, "pm"))
            hour.value = hour.value % 12 + 12;
        skip_one_of(c, " ");
        zone = c->at;
        if (!skip_one_of(c, "Zz") && !skip(c, "utc")) skip(c, "gmt");
        const char sign = skip_one_of(c, "+-");
        if (sign) {
            offset = read_digits(c, 2).value * 60;
            skip_one_of(c, ":");
            offset = (offset + read_digits(c, 2).value) * (sign == '-' ? -1 : 1);
        }
    }
    if (rules & SL_ZONED_TIMES && c->at == zone) return false;
    if (rules & SL_LOCAL_TIMES) offset = 0;
    *seconds = (hour.value * 60 + minute.value - offset) * 60 + second.value + fraction;
    return hour.value < 24 && minute.value < 60 && second.digits == 2 && second.value <= 60;
}

bool sl_text_time(const char *text, size_t length, const sl_style *style, double *seconds) {
    cursor c = {text, text + length};
    int64_t days;
    double of_day = 0;
    if (!read_date(&c, style->date_order, &days)) return false;
    /* pandas writes a week as its first and last days. */
    if (skip_one_of(&c, "/") && !read_date(&c, 0, &(int64_t){0})) return false;
    skip_one_of(&c, ",");
    if (skip_one_of(&c, "T ") && !read_clock(&c, style->rules, &of_day)) return false;
    *seconds = days * (double)DAY + of_day;
    return c.at == c.end;
}

static bool read_amount(cursor *c, double *amount) {
    if (!is_digit(c)) return false;
    c->at = sl_read_number(c->at, c->end, '.', amount);
    return true;
}

/* Reads what follows the hours of 1:30, 01:30:05.5 or 1:30 PM. */
static bool read_after_hours(cursor *c, double hours, double *seconds) {
    const part minute = read_digits(c, 2);
    double second = 0;
    if (minute.digits == 2 && c->at < c->end && *c->at == '.') { /* 1:30.5 starts with minutes */
        c->at = sl_read_number(c->at, c->end, '.', &second);
        *seconds = hours * 60 + minute.value + second;
        return minute.value < 60;
    }
    if (minute.digits != 2 || (skip_one_of(c, ":") && !read_amount(c, &second))) return false;
    skip_one_of(c, " ");
    if (skip(c, "am"))
        hours = fmod(hours, 12);
    else if (skip(c, "pm"))
        hours = fmod(hours, 12) + 12;
    *seconds = (hours * 60 + minute.value) * 60 + second;
    return minute.value < 60 && second < 61;
}

/* Returns the seconds in a unit of time, or 0. A month has 30 days, as it has in SQL. */
static double read_unit(cursor *c, bool m_is_month) {
    static const struct {
        char word[8];
        double seconds;
    } units[] = {{"year", 360 * DAY},
                 {"month", 30 * DAY},
                 {"mon", 30 * DAY},
                 {"week", 7 * DAY},
                 {"day", DAY},
                 {"hour", 3600},
                 {"hr", 3600},
                 {"minute", 60},
                 {"min", 60},
                 {"second", 1},
                 {"sec", 1},
                 {"ms", 1e-3},
                 {"w", 7 * DAY},
                 {"d", DAY},
                 {"h", 3600},
                 {"m", 60},
                 {"s", 1}};
    for (size_t u = 0; u < sizeof units / sizeof *units; u++) {
        if (!skip(c, units[u].word)) continue;
        if (units[u].word[1]) skip(c, "s");
        return m_is_month && units[u].seconds == 60 ? 30 * DAY : units[u].seconds;
    }
    return 0;
}

bool sl_text_duration(const char *text, size_t length, double *seconds) {
    cursor c = {text, text + length};
    const bool is_negative = skip_one_of(&c, "-"), is_iso = skip_one_of(&c, "P");
    bool is_in_date = is_iso;
    double total = 0;
    for (int n_parts = 0; !n_parts || c.at < c.end; n_parts++) {
        if (is_iso && skip_one_of(&c, "T")) is_in_date = false;
        double amount = 0, part = 0;
        if (!read_amount(&c, &amount)) return false;
        const bool is_clock = skip_one_of(&c, ":");
        if (is_clock) {
            if (!read_after_hours(&c, amount, &part) || c.at < c.end) return false;
        } else {
            skip_one_of(&c, " ");
            const double unit = read_unit(&c, is_in_date);
            if (!unit) return false;
            part = amount * unit;
        }
        /* In "-1 days +23:00:00", the sign belongs to the days alone. */
        if (is_negative && is_clock && n_parts) part = -part;
        total += part;
        skip_one_of(&c, ",");
        skip_one_of(&c, " ");
        skip_one_of(&c, "+");
    }
    *seconds = is_negative ? -total : total;
    return isfinite(total);
}
