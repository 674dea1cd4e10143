# cython: show_performance_hints=False
"""The parser of csrc/io/text.h, and the derived features of csrc/features/derive.h."""

from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport calloc, free, malloc

from streamlearn._core.batch cimport Batch, sl_batch
from streamlearn._core.names cimport NamedBatch, sl_names


cdef extern from "features/derive.h" nogil:
    ctypedef struct sl_affix:
        uint8_t group, length
        bint is_prefix
    ctypedef struct sl_copy:
        uint32_t hash
        uint8_t from_group, to_group
    ctypedef struct sl_derivation:
        uint8_t gram[256]
        uint8_t skips[256]
        uint32_t sort_mask
        size_t n_affixes, n_copies
        const sl_affix *affixes
        const sl_copy *copies
    ctypedef struct sl_origin:
        const sl_text_options *options
        const char *text
        size_t length
        const uint32_t *tokens
    bint sl_derive(const sl_derivation *, const sl_batch *, const sl_origin *, sl_batch *, sl_names *)

cdef extern from "vw/json_rows.h" nogil:
    ctypedef struct sl_json_format:
        bint decision_service, chain_hash
    sl_text_report sl_parse_json(
        const sl_text_options *, sl_event_shape, sl_json_format, const char *, size_t, sl_batch *
    )

cdef extern from "common/hash.h":
    uint32_t sl_murmur(const char *, size_t, uint32_t)
    uint32_t sl_hash_name(const char *, size_t, uint32_t)

# In the order of sl_text_status.
FAULTS = (
    None, "no memory", "label", "label range", "label or tag", "weight", "extra word", "no bar",
    "scale", "value", "no value", "too large", "lone CR", "cost", "probability", "action",
    "second cost", "some costs", "late shared", "no actions", "not JSON", "field", "other reduction",
    "label index",
)


def murmur(bytes data, uint32_t seed):
    return sl_murmur(data, len(data), seed)


cpdef uint32_t hash_name(bytes name, uint32_t seed, bint hash_all):
    return sl_murmur(name, len(name), seed) if hash_all else sl_hash_name(name, len(name), seed)


cdef void *allocate(size_t count, size_t size) except NULL:
    cdef void *memory = calloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory


cdef require_memory(sl_text_report report):
    if FAULTS[report.status] == "no memory":
        raise MemoryError


cdef class TextParser:
    cdef sl_text_options c
    cdef sl_derivation derivation
    cdef sl_event_shape shape
    cdef sl_json_format json
    cdef tuple label_names
    cdef bint reads_json, keeps_names, reads_tokens, derives

    def __cinit__(self, options):
        self.c.hash_seed, self.c.hash_all = options.hash_seed, options.hash_all
        self.c.training, self.c.skip_bad_rows = options.training, options.skip_bad_rows
        self.c.zero_is_negative, self.c.classes = options.zero_is_negative, options.classes
        self.c.min_label, self.c.max_label = options.min_label, options.max_label
        self.shape, self.c.skips_heads = event_shape(options), bool(options.events)
        self.reads_json = bool(options.json)
        self.json = sl_json_format(options.json == "dsjson", options.chain_hash)
        for group in options.ignored:
            self.c.ignored[ord(group)] = True
        self.label_names = tuple([n.encode(errors="surrogateescape") for n in options.label_names])
        names = <const char **>allocate(len(self.label_names), sizeof(char *))
        self.c.names, self.c.n_names = names, len(self.label_names)
        for index, name in enumerate(self.label_names):
            names[index] = <bytes>name
        self.set_derivation(options)

    cdef set_derivation(self, options):
        cdef sl_derivation *d = &self.derivation
        d.sort_mask = (<object>1 << options.sort_bits) - 1
        for group, gram, skips in options.grams:
            d.gram[ord(group)], d.skips[ord(group)] = gram, skips
        affixes = <sl_affix *>allocate(len(options.affixes), sizeof(sl_affix))
        d.affixes, d.n_affixes = affixes, len(options.affixes)
        for index, (group, length) in enumerate(options.affixes):
            affixes[index] = sl_affix(ord(group), abs(length), length > 0)
        copies = <sl_copy *>allocate(len(options.copies), sizeof(sl_copy))
        d.copies, d.n_copies = copies, len(options.copies)
        for index, (space, group) in enumerate(options.copies):
            name = space.strip(" ").encode("latin-1")  # a space stands for the unnamed one
            seed = hash_name(name, self.c.hash_seed, self.c.hash_all or not name)
            copies[index] = sl_copy(seed, ord(space[0]), ord(group))
        self.keeps_names = options.feature_names
        self.reads_tokens = self.keeps_names or d.n_affixes or d.n_copies
        if self.reads_tokens and self.reads_json:
            raise ValueError("names, affixes and copies need the text format")
        self.derives = self.reads_tokens or d.sort_mask or len(options.grams)

    def __dealloc__(self):
        free(<void *>self.c.names)
        free(<void *>self.derivation.affixes)
        free(<void *>self.derivation.copies)

    def parse(self, const unsigned char[::1] text):
        cdef size_t length = text.shape[0]
        if length >= 1 << 30:
            raise ValueError("text is parsed in pieces of less than 1 GiB")
        cdef const char *start = ""  # since adding even 0 to NULL is undefined
        if length:
            start = <const char *>&text[0]
        cdef Batch batch = Batch()
        cdef sl_text_report report
        cdef uint32_t *tokens = NULL
        try:
            if self.reads_tokens and not (tokens := <uint32_t *>malloc(4 * (length // 2 + 1))):
                raise MemoryError
            with nogil:
                if self.reads_json:
                    report = sl_parse_json(&self.c, self.shape, self.json, start, length, &batch.c)
                else:
                    report = sl_parse_text(&self.c, start, length, &batch.c, tokens)
            require_memory(report)
            if self.derives:
                batch = self.derived(batch, sl_origin(&self.c, start, length, tokens))
        finally:
            free(tokens)
        if self.c.skips_heads and not self.reads_json:
            batch = self.gathered(batch, start, length, &report)
        batch.n_lines = report.lines
        return batch, <dict>report | {"status": FAULTS[report.status]}

    cdef Batch gathered(self, Batch lines, const char *text, size_t length, sl_text_report *report):
        cdef Batch events = Batch()
        with nogil:
            sl_gather_events(&self.c, self.shape, text, length, &lines.c, &events.c, report)
        require_memory(report[0])
        return events

    cdef Batch derived(self, Batch plain, sl_origin origin):
        cdef Batch batch = NamedBatch() if self.keeps_names else Batch()
        cdef sl_names *names = &(<NamedBatch>batch).names if self.keeps_names else NULL
        cdef bint fitted
        with nogil:
            fitted = sl_derive(&self.derivation, &plain.c, &origin, &batch.c, names)
        if not fitted:
            raise MemoryError
        return batch
