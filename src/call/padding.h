/* Pads the shapes of a call's tensors to the sizes of their buckets, and trims its results. */
#ifndef RLNI_CALL_PADDING_H
#define RLNI_CALL_PADDING_H

#include "call/copied.h"
#include "call/parameters.h"

/* One bucket's size in one call. */
typedef struct {
  int64_t real, padded; /* `real` is -1 if no argument of the call has this size */
  size_t parameter;     /* the first that has it */
} rlni_bucket_size;

/* Finds each bucket's size from the tensors, and pads the shapes of their buffers, which start as
 * copies of their own. A size above its largest bucket gives a refusal, and not an error. */
rln_status rlni_pad_shapes(const rlni_parameters *parameters, rlni_copied_list copied,
                           rlni_bucket_size *out_sizes, rlni_refusal *out_refusal);

/* Queues a fill of the buffer's padding, if it has any. */
rln_status rlni_fill_padding(const rlni_parameters *parameters, const rlni_copied *item);

/* Cuts a result's shape back to the real sizes, and says whether that changed it. It uses those of
 * the trimmed dimensions that are from `first` and before `end`. */
rln_status rlni_trim_shape(const rlni_parameters *parameters, const rlni_bucket_size *sizes,
                           size_t first, size_t end, int64_t *shape, int32_t ndim,
                           bool *out_trimmed);

#endif
