/* Device memory, copies and fills. See graph/backend.h. */
#ifndef RLNI_BACKENDS_CUDA_MEMORY_H
#define RLNI_BACKENDS_CUDA_MEMORY_H

#include "graph/backend.h"

rln_status rlni_cuda_alloc(int32_t id, size_t size, void **out_data);
void rlni_cuda_free(void *data);
rln_status rlni_cuda_copy(rln_stream stream, const rlni_copy *copy);
rln_status rlni_cuda_fill(rln_stream stream, const rlni_fill *fill);
rln_status rlni_cuda_upload(rln_stream stream, void *to, const void *host, size_t size);
rln_status rlni_cuda_download(rln_stream stream, void *host, const void *from, size_t offset,
                              size_t size);

#endif
