#include "encode.h"

SL_KERNEL(ptrdiff_t, sl_encode_rows,
          (const sl_field *fields, const sl_column *columns, size_t n_fields, const uint32_t *rows,
           size_t n_rows, sl_batch *batch, uint32_t *misfits),
          (fields, columns, n_fields, rows, n_rows, batch, misfits)) {
    const sl_batch_size row_room = {1, SL_N_GROUPS, SL_FIXED_FEATURES * n_fields, 0};
    ptrdiff_t n_misfits = 0;
    for (size_t r = 0; r < n_rows; r++) {
        if (!sl_batch_reserve(batch, row_room)) return -1;
        const sl_batch_size before = batch->size;
        sl_out out = {batch->hashes + before.features, batch->values + before.features};
        size_t section_start = before.features;
        misfits[r] = 0;
        for (size_t f = 0; f < n_fields; f++) {
            const sl_cell cell = sl_column_cell(&columns[f], rows[r]);
            const sl_outcome outcome =
                sl_encode_cell(&fields[f], cell, &columns[f].style, row_room.features, batch, &out);
            if (outcome == SL_NO_ROOM) return -1;
            if (outcome == SL_MISFIT) {
                misfits[r] = f + 1, n_misfits++;
                batch->size = before, section_start = before.features;
                break;
            }
            if (f + 1 < n_fields && fields[f + 1].group == fields[f].group) continue;
            const size_t end = out.hash - batch->hashes;
            if (end > section_start)
                batch->sections[batch->size.sections++] =
                    (sl_section){section_start, fields[f].group};
            section_start = end;
        }
        batch->size.features = section_start;
        batch->rows[batch->size.rows++] = (sl_row){
            .label = NAN, .weight = 1, .section = before.sections, .tag = before.tag_bytes};
    }
    sl_batch_seal(batch);
    return n_misfits;
}
