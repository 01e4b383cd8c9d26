/* Allocation, in and out of captures, and questions about pointers. */
#include "driver/model.h"

static CUresult hand_out(struct block *block, CUdeviceptr *out_address) {
  REQUIRE(block, OUT_OF_MEMORY);
  block_map(block);
  block_set_owed(block, true);
  *out_address = block->base;
  block_release(block);
  return CUDA_SUCCESS;
}

/* GUESS(unsafe-allocation): allocating or freeing device or pinned memory is an unsafe call. */
static CUresult context_for_allocation(struct context **out_context) {
  TRY(context_current(out_context));
  return capture_check_unsafe_call();
}

static struct block *block_starting_at(CUdeviceptr address) {
  struct block *block = block_find(address);
  return block && block->base == address ? block : NULL;
}

/* A real driver may wait for queued work first. It does not promise to, so this never does. */
static CUresult free_now(struct block *block) {
  struct context *context;
  REQUIRE(block->owed, INVALID_VALUE);
  TRY(context_for_allocation(&context));
  block->mapped = false;
  block_set_owed(block, false);
  return CUDA_SUCCESS;
}

CUresult model_cuMemAlloc_v2(CUdeviceptr *out_address, size_t size) {
  struct context *context;
  REQUIRE(out_address && size, INVALID_VALUE);
  TRY(context_for_allocation(&context));
  return hand_out(block_create(context, BLOCK_DEVICE, size), out_address);
}

CUresult model_cuMemFree_v2(CUdeviceptr address) {
  if (!address) return CUDA_SUCCESS;
  struct block *block = block_starting_at(address);
  REQUIRE(block_on_device(block), INVALID_VALUE);
  return free_now(block);
}

CUresult model_cuMemHostAlloc(void **out_pointer, size_t size, unsigned flags) {
  struct context *context;
  CUdeviceptr address = 0;
  REQUIRE(out_pointer && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, INVALID_VALUE);
  TRY(context_for_allocation(&context));
  if (size) TRY(hand_out(block_create(context, BLOCK_PINNED, size), &address));
  *out_pointer = (void *)address;
  return CUDA_SUCCESS;
}

CUresult model_cuMemAllocHost_v2(void **out_pointer, size_t size) {
  return model_cuMemHostAlloc(out_pointer, size, 0);
}

CUresult model_cuMemFreeHost(void *pointer) {
  if (!pointer) return CUDA_SUCCESS;
  struct block *block = block_starting_at((uintptr_t)pointer);
  REQUIRE(block && block->kind == BLOCK_PINNED, INVALID_VALUE);
  return free_now(block);
}

CUresult model_cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
  struct context *context;
  CUdeviceptr address;
  REQUIRE(pointer && size && flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY, INVALID_VALUE);
  REQUIRE(!is_own_address((uintptr_t)pointer), INVALID_VALUE);
  TRY(context_for_allocation(&context));
  struct block *block = block_register(context, pointer, size);
  REQUIRE(block, HOST_MEMORY_ALREADY_REGISTERED);
  return hand_out(block, &address);
}

CUresult model_cuMemHostUnregister(void *pointer) {
  struct block *block = block_starting_at((uintptr_t)pointer);
  REQUIRE(block && block->kind == BLOCK_REGISTERED, HOST_MEMORY_NOT_REGISTERED);
  return free_now(block);
}

CUresult model_cuMemHostGetDevicePointer_v2(CUdeviceptr *out_address, void *pointer,
                                            unsigned flags) {
  struct block *block = block_find((uintptr_t)pointer);
  REQUIRE(out_address && !flags && block && !block_on_device(block), INVALID_VALUE);
  *out_address = (uintptr_t)pointer;
  return CUDA_SUCCESS;
}

static CUresult stream_for_allocation(CUstream handle, struct stream **out_stream) {
  TRY(stream_for_work(handle, out_stream));
  /* GUESS(unsafe-async-allocation): on a stream that is not capturing, it is an unsafe call. */
  return (*out_stream)->capture ? CUDA_SUCCESS : capture_check_unsafe_call();
}

static void submit_memory_work(struct stream *stream, CUgraphNodeType type, struct block *block) {
  struct work *work = work_create(type, stream->context);
  work->block = block;
  ++block->references;
  stream_submit(stream, work);
}

CUresult model_cuMemAllocAsync(CUdeviceptr *out_address, size_t size, CUstream handle) {
  struct stream *stream;
  REQUIRE(out_address, INVALID_VALUE);
  TRY(stream_for_allocation(handle, &stream));
  *out_address = 0;
  if (!size) return CUDA_SUCCESS;
  struct context *context = stream->context;
  struct block *block = block_create(context, stream->capture ? BLOCK_GRAPH : BLOCK_DEVICE, size);
  if (!stream->capture) return hand_out(block, out_address);
  REQUIRE(block, OUT_OF_MEMORY);
  *out_address = block->base;
  submit_memory_work(stream, CU_GRAPH_NODE_TYPE_MEM_ALLOC, block);
  block_release(block);
  return CUDA_SUCCESS;
}

CUresult model_cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  /* Frees that nobody waits for must not fill the device. */
  enum { QUEUED_BYTES_LIMIT = 32 << 20 };
  static size_t queued_bytes;
  struct stream *stream;
  TRY(stream_for_allocation(handle, &stream));
  if (!address) return CUDA_SUCCESS;
  struct block *block = block_starting_at(address);
  REQUIRE(block_on_device(block), INVALID_VALUE);
  /* GUESS(free-foreign): a captured free of ordinary memory gives 1 and leaves the capture valid.
   */
  REQUIRE(stream->capture ? block->kind == BLOCK_GRAPH : block->owed, INVALID_VALUE);
  submit_memory_work(stream, CU_GRAPH_NODE_TYPE_MEM_FREE, block);
  if (stream->capture) return CUDA_SUCCESS;
  if ((queued_bytes += block->size) > QUEUED_BYTES_LIMIT) {
    queued_bytes = 0;
    mark_move(&this_thread.backlog, mark_end_of(stream));
  }
  block_set_owed(block, false);
  return CUDA_SUCCESS;
}

CUresult model_cuMemGetInfo_v2(size_t *out_free, size_t *out_total) {
  struct context *context;
  /* GUESS(safe-calls): this, pointer queries, and making or destroying streams, events and modules
   * are allowed during any capture. */
  TRY(context_current(&context));
  if (out_free) *out_free = DEVICE_MEMORY_BYTES - context->bytes_used;
  if (out_total) *out_total = DEVICE_MEMORY_BYTES;
  return CUDA_SUCCESS;
}

/* Graph memory has no cached pages here. */
CUresult model_cuDeviceGraphMemTrim(CUdevice device) {
  REQUIRE(context_of_device(device), INVALID_DEVICE);
  return CUDA_SUCCESS;
}

static const struct block *visible_block(CUdeviceptr address) {
  const struct block *block = block_find(address);
  return block && (block->owed || block->kind == BLOCK_GRAPH) ? block : NULL;
}

CUresult model_cuMemGetAddressRange_v2(CUdeviceptr *out_base, size_t *out_size,
                                       CUdeviceptr address) {
  struct context *context;
  TRY(context_current(&context));
  const struct block *block = visible_block(address);
  /* GUESS(unknown-pointer): freed memory gives 500 here, and 1 from cuPointerGetAttribute. */
  REQUIRE(block, NOT_FOUND);
  if (out_base) *out_base = block->base;
  if (out_size) *out_size = block->size;
  return CUDA_SUCCESS;
}

/* With no block, writes what the driver says of ordinary host memory. */
static CUresult describe(const struct block *block, CUdeviceptr address,
                         CUpointer_attribute attribute, void *out) {
  REQUIRE(out, INVALID_VALUE);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      *(CUcontext *)out = block ? block->context->handle : NULL;
      break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)out = block_on_device(block) ? CU_MEMORYTYPE_DEVICE
                         : block                ? CU_MEMORYTYPE_HOST
                                                : 0;
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      *(CUdeviceptr *)out = block ? address : 0;
      break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      *(void **)out = block_on_device(block) ? NULL : (void *)address;
      break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      *(unsigned long long *)out = block ? block->id : 0;
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      *(unsigned *)out = 0;
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)out = block ? block->context->device : CU_DEVICE_INVALID;
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      *(CUdeviceptr *)out = block ? block->base : 0;
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      *(size_t *)out = block ? block->size : 0;
      break;
    default:
      return call_not_modelled("this pointer attribute");
  }
  return CUDA_SUCCESS;
}

CUresult model_cuPointerGetAttribute(void *out, CUpointer_attribute attribute,
                                     CUdeviceptr address) {
  const struct block *block = visible_block(address);
  REQUIRE(block, INVALID_VALUE);
  REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || !block_on_device(block), INVALID_VALUE);
  return describe(block, address, attribute, out);
}

CUresult model_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                      CUdeviceptr address) {
  REQUIRE(attributes && out, INVALID_VALUE);
  const struct block *block = visible_block(address);
  for (unsigned i = 0; i < count; ++i) TRY(describe(block, address, attributes[i], out[i]));
  return CUDA_SUCCESS;
}
