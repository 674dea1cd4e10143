# cython: show_performance_hints=False
"""The baskets of csrc/rules/items.h, and the itemsets and rules of csrc/rules/itemsets.h."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport free

from streamlearn._core.buffer cimport empty_buffer, sl_buffer, taken

from unicodedata import normalize


cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()  # its exception stays set until C has returned
    bint PyUnicode_IS_ASCII(object)


cdef extern from "rules/itemsets.h" nogil:
    const uint32_t SL_END
    enum: SL_SPLIT_PADDING, SL_LONGEST_ITEMSET
    ctypedef struct sl_dialect:
        char separator
        bint quotes
    ctypedef struct sl_item:
        size_t start
        uint32_t length
        uint64_t count
    ctypedef struct sl_items:
        sl_buffer names, list, stream
        uint32_t n_items, n_baskets
    void sl_items_free(sl_items *)
    bint sl_items_failed(const sl_items *)
    uint32_t sl_items_number(sl_items *, const char *, size_t)
    void sl_items_put(sl_items *, uint32_t)
    size_t sl_items_add_lines(sl_items *, char *, size_t, sl_dialect, size_t *)
    void sl_add_purchase(sl_buffer *, const char *, size_t, const char *, size_t)
    void sl_partition_purchases(const char *, size_t, uint32_t, sl_buffer *, size_t)
    void sl_items_add_purchases(sl_items *, const char *, size_t)
    void sl_items_vocabulary(const sl_items *, sl_buffer *)
    void sl_items_add_candidates(sl_items *, const char *, size_t, uint32_t)
    void sl_items_count(sl_items *, const char *, size_t)
    Py_ssize_t sl_items_renumber(const sl_items *, const char *, size_t, uint32_t *, size_t)

    ctypedef enum sl_mining:
        SL_MINED, SL_TOO_MANY, SL_MINING_NO_MEMORY, SL_MINING_STOPPED
    ctypedef struct sl_itemset:
        uint64_t count
    ctypedef struct sl_itemsets:
        sl_itemset *sets
        size_t n_sets, n_items, max_length, max_results
    ctypedef struct sl_search:
        const uint32_t *baskets
        size_t length
        uint32_t least
        double share
        int (*is_stopped)() noexcept nogil
    ctypedef struct sl_result:
        uint32_t set, antecedent
    ctypedef struct sl_measures:
        double support, confidence, lift
    ctypedef struct sl_spelling:
        const uint32_t *places
        const uint64_t *ends
        const char *text
    bint sl_itemsets_start(sl_itemsets *, const uint64_t *, size_t)
    void sl_itemsets_free(sl_itemsets *)
    sl_mining sl_itemsets_search(sl_itemsets *, const sl_search *)
    sl_mining sl_itemsets_frequent(const sl_itemsets *, uint64_t, sl_buffer *)
    sl_mining sl_itemsets_rules(
        const sl_itemsets *, const sl_result *, size_t, size_t, double, sl_buffer *
    )
    size_t sl_itemset_places(const sl_itemsets *, uint32_t, const uint32_t *, uint32_t *)
    void sl_print_results(
        const sl_itemsets *, const sl_result *, size_t, const sl_spelling *, sl_buffer *
    )
    uint32_t sl_consequent(const sl_itemsets *, sl_result)
    sl_measures sl_rule_measures(const sl_itemsets *, sl_result)


cdef enum:
    FAN_OUT = 32

N_PARTITIONS = FAN_OUT


cpdef str one_spelling(str text):
    if PyUnicode_IS_ASCII(text):
        return text
    return normalize("NFC", text).replace("\xa0", " ")


cdef class Items:
    cdef sl_items c

    def __dealloc__(self):
        sl_items_free(&self.c)

    def __len__(self):
        return self.c.n_items

    @property
    def n_baskets(self):
        return self.c.n_baskets

    cdef check(self):
        if sl_items_failed(&self.c):
            raise MemoryError

    cpdef int32_t number(self, str name) except? -1:
        cdef Py_ssize_t length
        name = one_spelling(name)
        cdef const char *text = PyUnicode_AsUTF8AndSize(name, &length)
        return <int32_t>sl_items_number(&self.c, text, length)

    def add_numbered(self, const int32_t[::1] stream):
        cdef Py_ssize_t i
        self.check()
        with nogil:
            for i in range(stream.shape[0]):
                if <uint32_t>stream[i] < self.c.n_items or <uint32_t>stream[i] == SL_END:
                    sl_items_put(&self.c, stream[i])

    def add_basket(self, basket, name_of):
        cdef uint32_t number
        for item in basket:
            number = self.number(item if type(item) is str else name_of(item))
            if number != SL_END:
                sl_items_put(&self.c, number)
        sl_items_put(&self.c, SL_END)

    def add_lines(self, bytes text, str separator, bint quotes):
        cdef bytearray padded = bytearray().join([text, b"\n", bytes(SL_SPLIT_PADDING)])
        cdef char *start = padded
        cdef size_t size = len(text) + 1, n_bad, first_bad = 0
        cdef sl_dialect dialect = sl_dialect(ord(separator), quotes)
        with nogil:
            n_bad = sl_items_add_lines(&self.c, start, size, dialect, &first_bad)
        return n_bad, first_bad

    def add_purchases(self, bytes purchases):
        sl_items_add_purchases(&self.c, purchases, len(purchases))

    def vocabulary(self):
        cdef sl_buffer vocabulary = empty_buffer()
        self.check()
        sl_items_vocabulary(&self.c, &vocabulary)
        return taken(vocabulary)

    def stream(self):
        self.check()
        return self.c.stream.data[:self.c.stream.size] if self.c.stream.size else b""

    def add_candidates(self, bytes vocabulary, uint32_t least):
        sl_items_add_candidates(&self.c, vocabulary, len(vocabulary), least)

    def count(self, bytes vocabulary):
        sl_items_count(&self.c, vocabulary, len(vocabulary))

    def frequent(self, uint64_t least):
        self.check()
        cdef const sl_item *items = <const sl_item *>self.c.list.data
        return {
            (self.c.names.data + item.start)[:item.length].decode(): item.count
            for item in items[:self.c.n_items]
            if item.count >= least
        }

    def renumbered(self, bytes vocabulary, stream, Py_ssize_t chunk_bytes):
        self.check()
        cdef bytearray copy = bytearray(stream)
        cdef uint32_t *numbers = <uint32_t *><char *>copy
        cdef const char *names = vocabulary
        cdef Py_ssize_t size = len(vocabulary), length = len(copy) // 4, start = 0, end
        with nogil:
            length = sl_items_renumber(&self.c, names, size, numbers, length)
        if length < 0:
            raise MemoryError
        stretches = []
        while start < length:
            end = min(start + chunk_bytes // 4 + 1, length)
            while numbers[end - 1] != SL_END:
                end += 1
            stretches.append((<char *>numbers)[4 * start : 4 * end])
            start = end
        return stretches


def purchases(list baskets, list items):
    cdef sl_buffer out = empty_buffer()
    cdef Py_ssize_t basket_length, item_length
    try:
        for basket, item in zip(baskets, items, strict=True):
            basket, item = one_spelling(basket), one_spelling(item)
            basket_text = PyUnicode_AsUTF8AndSize(basket, &basket_length)
            item_text = PyUnicode_AsUTF8AndSize(item, &item_length)
            sl_add_purchase(&out, basket_text, basket_length, item_text, item_length)
    finally:
        written = taken(out)
    return written


def partitioned(bytes purchases, uint32_t seed):
    cdef sl_buffer[FAN_OUT] partitions
    for index in range(FAN_OUT):
        partitions[index] = empty_buffer()
    sl_partition_purchases(purchases, len(purchases), seed, partitions, FAN_OUT)
    return [taken(partitions[index]) for index in range(FAN_OUT)]


cdef int is_stopped() noexcept nogil:
    with gil:
        return check_signals()


cdef int fits(sl_mining status) except -1:
    if status == SL_MINING_NO_MEMORY:
        raise MemoryError
    return status == SL_MINED


cdef class Itemsets:
    cdef sl_itemsets c

    def __cinit__(self, const uint64_t[::1] counts, size_t max_length, size_t max_results):
        if not sl_itemsets_start(&self.c, &counts[0], counts.shape[0] - 1):
            raise MemoryError
        self.c.max_length, self.c.max_results = max_length, max_results

    def __dealloc__(self):
        sl_itemsets_free(&self.c)

    def search(self, bytearray baskets, uint32_t least, double share=1):
        cdef sl_search search
        search.baskets, search.length = <const uint32_t *><char *>baskets, len(baskets) // 4
        search.least, search.share, search.is_stopped = least, share, is_stopped
        with nogil:
            status = sl_itemsets_search(&self.c, &search)
        reraise(status)
        return bool(fits(status))

    def forget_counts(self):
        cdef size_t index
        for index in range(self.c.n_items + 1, self.c.n_sets):
            self.c.sets[index].count = 0

    def frequent(self, uint64_t least):
        cdef Results sets = Results(self)
        with nogil:
            status = sl_itemsets_frequent(&self.c, least, &sets.buffer)
        fits(status)
        return sets


cdef int reraise(sl_mining status) except -1:
    """Raise the pending exception of the signal that stopped a search."""
    return -1 if status == SL_MINING_STOPPED else 0


cdef class Results:
    cdef Itemsets owner
    cdef sl_buffer buffer

    def __cinit__(self, Itemsets owner not None):
        self.owner = owner

    def __dealloc__(self):
        free(self.buffer.data)

    def __len__(self):
        return self.buffer.size // sizeof(sl_result)

    cdef const sl_result *at(self, size_t index) noexcept nogil:
        return <const sl_result *>self.buffer.data + index

    def rules(self, size_t min_length, double confidence):
        cdef Results rules = Results(self.owner)
        cdef size_t count = len(self)
        with nogil:
            status = sl_itemsets_rules(
                &self.owner.c, self.at(0), count, min_length, confidence, &rules.buffer
            )
        return rules if fits(status) else None

    def rows(self, indices, const uint32_t[::1] places, list names):
        cdef const sl_itemsets *sets = &self.owner.c
        cdef uint32_t[SL_LONGEST_ITEMSET] found
        cdef size_t index, size = len(self)
        for index in indices:
            if index >= size:
                raise IndexError(index)
            result = self.at(index)[0]
            shown = result.set if result.antecedent == SL_END else result.antecedent
            length = sl_itemset_places(sets, shown, &places[0], found)
            items = tuple([names[place] for place in found[:length]])
            if result.antecedent == SL_END:
                count = sets.sets[result.set].count
                yield items, count / <double>sets.sets[0].count, count
            else:
                consequent = names[places[sl_consequent(sets, result)]]
                measures = sl_rule_measures(sets, result)
                yield items, consequent, measures.support, measures.confidence, measures.lift

    def lines(
        self, size_t start, size_t end, const uint32_t[::1] places, const uint64_t[::1] ends,
        bytes text,
    ):
        cdef sl_spelling spelling = sl_spelling(&places[0], &ends[0], text)
        cdef sl_buffer out = empty_buffer()
        cdef size_t count = max(min(end, <size_t>len(self)), start) - start
        with nogil:
            sl_print_results(&self.owner.c, self.at(start), count, &spelling, &out)
        return taken(out)
