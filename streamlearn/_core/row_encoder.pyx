# cython: show_performance_hints=False
"""The encoder of csrc/features/row.h, for dicts and for tables."""

from cpython.object cimport PyObject

from streamlearn._core.cells cimport plain_cell
from streamlearn._core.encoder cimport Encoder
from streamlearn._core.table cimport SL_INTEGER, SL_REAL, SL_ZONED_TIMES, Table, sl_column, sl_column_cell

import numpy as np

from streamlearn._core.encoder import name_seed
from streamlearn.errors import BadRowError
from streamlearn.messages import listed, quoted

EXPECTED = {3: "a date", 6: "a list of numbers", 7: "a list of index:value"}  # by sl_field_kind


cdef inline void *start(bytearray memory):
    return <char *>memory


cdef class RowEncoder:
    """Encodes one row at a time.

    If `moments` is given, numbers are standardised by running statistics. It has a row for each
    member of `sl_moments` and a column for each field.
    """

    def __init__(
        self, Walker walker not None, moments=None, bytes groups=b"\0", clips=True, standardises=True,
        has_lone_groups=False, whole_cells=False,
    ):
        cdef double[:, ::1] view
        self.walker, self.moments, self.groups = walker, moments, groups
        self.fields, self.styles, self.scratch = bytearray(), bytearray(), bytearray()
        self.owners, self.names = [], []
        self.c.groups, self.c.n_groups = self.groups, len(groups)
        self.c.has_lone_groups = has_lone_groups
        if moments is not None:
            view = moments
            self.running = sl_running(&view[0, 0], &view[1, 0], &view[2, 0], &view[3, 0], &view[4, 0], &view[5, 0], 0, clips, standardises, whole_cells)
            self.c.running = &self.running

    @property
    def n_rows(self):
        return int(self.running.n_rows)

    @n_rows.setter
    def n_rows(self, count):
        self.running.n_rows = count

    def set_fields(self, size_t first, Encoder encoder not None, list names, bytes styles):
        """Replace the fields from `first` on."""
        cdef size_t total = first + encoder.n_fields
        if first > self.c.n_fields or (self.moments is not None and total > self.moments.shape[1]):
            raise IndexError("no room for these fields")
        self.fields[first * sizeof(sl_field) :] = (<char *>encoder.fields)[: encoder.n_fields * sizeof(sl_field)]
        self.styles[first * sizeof(sl_style) :] = styles
        self.scratch = bytearray(total * sizeof(sl_cell))
        self.names[first:] = names
        self.owners = [encoder]  # of the idf, which only a single set of fields has
        self.c.fields, self.c.n_fields = <sl_field *>start(self.fields), total
        self.row.styles = <sl_style *>start(self.styles)
        self.walker.forget_order()

    def unseen_keys(self, x):
        """The keys of a row that have no field yet, with their values."""
        self.walker.walk(x)
        return {key: value for key, value, _ in self.walker.unseen_keys or ()}

    def encode_one(self, x, bint learning=False):
        cdef Batch batch = Batch()
        self.walker.walk(x)
        self.encode(x, learning, &batch.c)
        if learning:
            sl_count_row(&self.c, &self.row)
        return batch

    cdef int encode(self, x, bint learning, sl_batch *batch) except -1:
        """Append the row that the walker has just found in `x`. It is then `self.row`."""
        if not (self.walker.n_known or self.c.running) and len(x):
            raise BadRowError(f"expected some of the keys {listed(self.names)}, found {listed(map(str, x.keys()))}")
        if self.walker.unseen_keys is not None and self.hashes_unseen:
            return self.encode_with_unseen(learning, batch)
        self.row.count, self.row.places, self.row.cells = self.walker.count, self.walker.found, self.walker.cells
        cdef Py_ssize_t fault = sl_encode_row(&self.c, &self.row, learning, <sl_cell *>start(self.scratch), batch)
        return self.checked(fault, None) if fault else 0

    cdef int encode_with_unseen(self, bint learning, sl_batch *batch) except -1:
        cdef Walker walker = self.walker
        cdef size_t k = walker.count, count = k + len(walker.unseen_keys)
        cdef bytearray memory = bytearray(count * sizeof(uint32_t))
        cdef uint32_t *seeds = <uint32_t *>start(memory)
        cdef list names = [None] * walker.count
        if <Py_ssize_t>count > walker.room:
            walker.make_room(count)
        for name, value, spelt in walker.unseen_keys:
            plain_cell(<PyObject *>value, &walker.cells[k])
            walker.found[k], seeds[k] = -1, name_seed(spelt)
            names.append(name)
            k += 1
        walker.kept.append(memory)
        self.row = sl_cells(count, walker.found, walker.cells, seeds, self.row.styles)
        return self.checked(sl_encode_row(&self.c, &self.row, learning, NULL, batch), names)

    cdef int checked(self, Py_ssize_t fault, list loose_names) except -1:
        if fault < 0:
            raise MemoryError
        if not fault:
            return 0
        cdef sl_cell cell = self.row.cells[fault - 1]
        cdef int place = self.row.places[fault - 1]
        name = self.names[place] if place >= 0 else loose_names[fault - 1]
        expected = EXPECTED.get(self.c.fields[place].kind if place >= 0 else 0, "a number")
        if expected == "a date" and self.row.styles[place].rules & SL_ZONED_TIMES:
            expected += " with its zone, as in training,"
        if cell.kind == SL_REAL or cell.kind == SL_INTEGER:
            found = repr(cell.real if cell.kind == SL_REAL else <object>cell.integer)
            if expected == "a number":
                expected += " of a usable size"
        else:
            found = quoted(cell.text[: cell.length].decode(errors="replace"))
        raise BadRowError(f"expected {expected} in column {quoted(name)}, found {found}")

    def encode_table(self, Table table not None, list chosen, const uint32_t[::1] rows, bint learning):
        """`chosen` lists (column, field or -1, seed). Gives what `Encoder.encode` does."""
        cdef const uint32_t *numbers = table.checked(rows)
        cdef size_t count = len(chosen), r, k
        cdef Batch batch = Batch()
        cdef uint32_t[::1] parse_errors = np.zeros(rows.shape[0] + 1, np.uint32)
        cdef uint32_t[::1] seeds = np.array([seed for _, _, seed in chosen] + [0], np.uint32)
        cdef int[::1] places = np.array([place for _, place, _ in chosen] + [0], np.intc)
        memory = bytearray(count * sizeof(sl_column)), bytearray(count * sizeof(sl_cell)), self.styles[:]
        cdef sl_column *columns = <sl_column *>start(memory[0])
        cdef sl_cell *cells = <sl_cell *>start(memory[1])
        cdef sl_style *styles = <sl_style *>start(memory[2])
        cdef sl_cells row = sl_cells(count, &places[0], cells, &seeds[0], styles)
        cdef sl_cells nothing = sl_cells(0, NULL, NULL, NULL, NULL)
        cdef Py_ssize_t fault = 0
        if not self.c.running or max(places) >= max(<Py_ssize_t>self.c.n_fields, 1):
            raise IndexError("expected fields of a running encoder")
        for k in range(count):
            columns[k] = table.column(chosen[k][0])[0]
            if places[k] >= 0:
                styles[places[k]] = columns[k].style
        with nogil:
            for r in range(<size_t>rows.shape[0]):
                for k in range(count):
                    cells[k] = sl_column_cell(&columns[k], numbers[r])
                fault = sl_encode_row(&self.c, &row, learning, NULL, &batch.c)
                if fault > 0:
                    parse_errors[r] = fault
                    fault = sl_encode_row(&self.c, &nothing, False, NULL, &batch.c)
                elif learning and not fault:
                    sl_count_row(&self.c, &row)
                if fault:
                    break
        if fault:
            raise MemoryError
        return batch, parse_errors.base[:-1] if parse_errors.base.any() else None
