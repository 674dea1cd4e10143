#include "features/encode.h"

#include "io/split.h"

enum { MAX_ITEM_BYTES = 256 }; /* the rest of a list's item does not count */

static const sl_style plain = {.decimal = '.'};

bool sl_encode_date(const sl_field *field, sl_cell cell, const sl_style *style, sl_out *out) {
    const sl_style order = {.date_order = style->date_order ? style->date_order : field->date_order,
                            .rules = style->rules};
    double seconds;
    if (!sl_cell_time(cell, &order, &seconds) || !sl_encode_number(field, seconds, out))
        return false;
    if (isnan(seconds)) return true;
    const sl_calendar t = sl_calendar_of(seconds);
    const int parts[] = {t.year, t.month, t.day, t.weekday, t.hour};
    for (uint32_t p = 0; p < 5; p++) {
        const uint32_t key = sl_calendar_key(p, parts[p]);
        sl_emit(out, sl_murmur((const char *)&key, sizeof key, field->seed), 1);
        if (field->on_name) field->on_name(field, out->hash[-1], (const char *)&key, sizeof key);
    }
    return true;
}

static bool emit_value(sl_out *out, uint32_t hash, double value) {
    sl_emit(out, hash, isnan(value) ? 0 : value);
    return !(fabs(value) >= SL_MAX_VALUE);
}

bool sl_encode_item(const sl_field *field, sl_cell item, uint32_t position, sl_out *out) {
    double value = 0;
    if (field->kind == SL_VALUES)
        return sl_cell_number(item, &plain, &value) &&
               emit_value(out, field->seed + position, value);
    if (item.kind == SL_TEXT && item.length > MAX_ITEM_BYTES) item.length = MAX_ITEM_BYTES;
    if (item.kind == SL_MISSING) return true;
    sl_encode_category(field, item, &plain, out);
    if (field->on_name) {
        char buffer[SL_NAME_BYTES];
        const sl_cell name = sl_cell_name(item, &plain, buffer);
        field->on_name(field, out->hash[-1], name.text, name.length);
    }
    return true;
}

/* Returns the end of the item at `at` if a space ends it, as in NumPy's [1 2] and ['a' 'b']. */
static const char *spaced_item_end(const char *at, const char *end, bool was_quoted) {
    const char *space = was_quoted ? at + (at < end) : sl_read_number(at, end, '.', &(double){0});
    if (space == at && end - at > 3 && !memcmp(at, "nan", 3)) space += 3;
    if (space == at || space == end || (uint8_t)*space > ' ') return NULL;
    const char *next = space;
    while (next < end && (uint8_t)*next <= ' ') next++;
    return next < end && *next != ',' && *next != ';' && *next != '|' ? space : NULL;
}

/* Reads "[1, "a"]" as JSON or Python write it, or else items between commas, semicolons or bars. */
static bool encode_list(const sl_field *field, const char *at, const char *end, bool is_loose,
                        sl_out *out) {
    const bool bracketed =
        (*at == '[' && end[-1] == ']') ||
        (is_loose && ((*at == '(' && end[-1] == ')') || (*at == '{' && end[-1] == '}')));
    at += bracketed, end -= bracketed;
    const bool may_be_spaced =
        is_loose && (bracketed || field->kind == SL_VALUES) && !memchr(at, ',', end - at);
    for (uint32_t position = 0; at < end; position++, at++) {
        while (at < end && (*at == ' ' || (is_loose && (uint8_t)*at < ' '))) at++;
        char buffer[MAX_ITEM_BYTES + 4], *to = buffer;
        const char *start = at, quote = bracketed && (*at == '"' || *at == '\'') ? *at++ : 0;
        while (quote && at < end && *at != quote) {
            if (to > buffer + MAX_ITEM_BYTES) to = buffer + MAX_ITEM_BYTES;
            /* The closing bracket stops an escape that is cut short. */
            if (*at != '\\')
                *to++ = *at++;
            else if (at++, !sl_unescape(&at, &to) && at < end)
                *to++ = *at++;
        }
        const char *space =
            may_be_spaced || (is_loose && quote) ? spaced_item_end(at, end, quote) : NULL;
        if (space) at = space;
        while (!space && at < end && *at != ',' && (bracketed || (*at != ';' && *at != '|'))) at++;
        const sl_cell item =
            quote ? sl_text_cell(buffer, to - buffer) : sl_text_cell(start, at - start);
        if (!sl_encode_item(field, item, position, out)) return false;
    }
    return true;
}

static bool encode_pairs(const sl_field *field, const char *at, const char *end, sl_out *out) {
    while (at < end) {
        const bool is_query = end - at > 4 && !memcmp(at, "qid:", 4);
        const char *start = at += 3 * is_query;
        uint32_t index = 0;
        while (at < end && sl_is_digit(*at)) index = index * 10 + (*at++ - '0');
        if ((at == start && !is_query) || at == end || *at != ':') return false;
        double value = 0;
        start = at + 1;
        if ((at = sl_read_number(start, end, '.', &value)) == start) return false;
        if (at < end && (uint8_t)*at > ' ') return false;
        if (!is_query && !emit_value(out, field->seed + index, value)) return false;
        while (at < end && (uint8_t)*at <= ' ') at++;
    }
    return true;
}

bool sl_encode_many(const sl_field *field, sl_cell cell, const sl_style *style, sl_out *out) {
    char buffer[SL_NAME_BYTES];
    cell = sl_cell_name(cell, style, buffer);
    if (cell.kind == SL_MISSING) return true;
    if (field->kind == SL_WORDS) return sl_encode_words(field, cell.text, cell.length, out), true;
    const char *end = cell.text + cell.length;
    if (field->kind == SL_PAIRS) return encode_pairs(field, cell.text, end, out);
    return encode_list(field, cell.text, end, style->rules & SL_LOOSE_LISTS, out);
}
