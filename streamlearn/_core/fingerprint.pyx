from libc.stdint cimport uint32_t

from streamlearn._core.table cimport Table, sl_column


cdef extern from "common/fingerprint.h" nogil:
    void sl_column_fingerprints(const sl_column *, const uint32_t *, size_t, double *)


def fingerprints(
    Table table not None, const uint32_t[::1] chosen, const uint32_t[::1] rows, double[:, ::1] out
):
    cdef const uint32_t *listed = table.checked(rows)
    cdef Py_ssize_t index
    if out.shape[0] != chosen.shape[0] or out.shape[1] != rows.shape[0]:
        raise ValueError("expected room for each column and row")
    for index in range(chosen.shape[0]):
        table.column(chosen[index])
    with nogil:
        for index in range(chosen.shape[0] if rows.shape[0] else 0):
            sl_column_fingerprints(
                &table.columns[chosen[index]], listed, rows.shape[0], &out[index, 0]
            )
