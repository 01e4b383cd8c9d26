/* Memory for TVM-FFI's functions that allocate tensors through TVMFFIEnvTensorAlloc. */
#ifndef RLNI_FFI_ALLOCATOR_H
#define RLNI_FFI_ALLOCATOR_H

/* Makes ours the allocator of the whole process, if TVM-FFI is attached and has none. A framework's
 * allocator still comes first, since TVM-FFI sets that for one thread and one call. */
void rlni_allocator_offer(void);

#endif
