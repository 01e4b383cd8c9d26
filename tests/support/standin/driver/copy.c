/* Copies and fills. Ranges are checked when the call is made, and again when the work runs. */
#include "driver/model.h"

enum side { ANYWHERE, HOST, DEVICE };

static size_t span(size_t pitch, size_t width, size_t height) {
  return pitch * (height - 1) + width;
}

static bool fits(const struct block *block, CUdeviceptr address, size_t size) {
  return size <= block->size - (address - block->base);
}

static CUresult check_range(CUdeviceptr address, size_t size, enum side side) {
  const struct block *block = block_find(address);
  if (!block) {
    REQUIRE(address && side != DEVICE && !is_own_address(address), INVALID_VALUE);
    return CUDA_SUCCESS;
  }
  REQUIRE(fits(block, address, size), INVALID_VALUE);
  REQUIRE(block->owed || block->kind == BLOCK_GRAPH, INVALID_VALUE);
  REQUIRE(side != HOST || !block_on_device(block), INVALID_VALUE);
  return CUDA_SUCCESS;
}

static bool usable_now(CUdeviceptr address, size_t size) {
  if (!is_own_address(address)) return true;
  const struct block *block = block_find(address);
  return block && block->mapped && fits(block, address, size);
}

void copy_run(const struct copy *copy) {
  if (!usable_now(copy->to, span(copy->to_pitch, copy->width, copy->height)) ||
      !usable_now(copy->from, span(copy->from_pitch, copy->width, copy->height))) {
    driver_fault("a copy", "uses freed memory");
    return;
  }
  trace_copy(copy);
  const char *from = copy->staged ? copy->staged : (const void *)copy->from;
  for (size_t row = 0; row < copy->height; ++row) {
    memmove((char *)copy->to + row * copy->to_pitch, from + row * copy->from_pitch, copy->width);
  }
}

static struct origin origin_of(CUdeviceptr address) {
  const struct block *block = block_find(address);
  return block ? (struct origin){block->context, block->kind} : (struct origin){0};
}

static CUresult make_copy(struct copy copy, enum side to, enum side from, struct context *context,
                          struct work **out_work) {
  TRY(check_range(copy.to, span(copy.to_pitch, copy.width, copy.height), to));
  TRY(check_range(copy.from, span(copy.from_pitch, copy.width, copy.height), from));
  copy.to_device = block_on_device(block_find(copy.to));
  copy.from_device = block_on_device(block_find(copy.from));
  struct work *work = *out_work = work_create(CU_GRAPH_NODE_TYPE_MEMCPY, context);
  work->copy = copy;
  work->target = origin_of(copy.to);
  work->source = origin_of(copy.from);
  return CUDA_SUCCESS;
}

static CUresult submit_copy(struct copy copy, enum side to, enum side from, CUstream handle,
                            bool synchronous) {
  struct stream *stream;
  TRY(stream_for_work(handle, &stream));
  if (synchronous && stream->capture) {
    return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  if (!copy.width || !copy.height) return CUDA_SUCCESS;
  struct work *work;
  TRY(make_copy(copy, to, from, stream->context, &work));
  bool waits = synchronous && !(work->copy.to_device && work->copy.from_device);
  /* GUESS(pageable-captured): a captured copy may use pageable memory, and keeps its address.
   * GUESS(pageable-async): outside a capture, an asynchronous copy has read a pageable source, or
   * written a pageable target, by the time it returns. */
  if (!stream->capture) {
    waits |= !work->target.context;
    if (!work->source.context && !waits) {
      work->copy.staged =
          duplicate((const void *)copy.from, span(copy.from_pitch, copy.width, copy.height));
    }
  }
  stream_submit(stream, work);
  return waits ? stream_finish(stream) : CUDA_SUCCESS;
}

static struct copy flat(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return (struct copy){to, from, size, size, size, .height = 1};
}

CUresult model_cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return submit_copy(flat(to, from, size), ANYWHERE, ANYWHERE, NULL, true);
}

CUresult model_cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return submit_copy(flat(to, from, size), ANYWHERE, ANYWHERE, stream, false);
}

CUresult model_cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
  return submit_copy(flat(to, (uintptr_t)from, size), DEVICE, HOST, NULL, true);
}

CUresult model_cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size,
                                    CUstream stream) {
  return submit_copy(flat(to, (uintptr_t)from, size), DEVICE, HOST, stream, false);
}

CUresult model_cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
  return submit_copy(flat((uintptr_t)to, from, size), HOST, DEVICE, NULL, true);
}

CUresult model_cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return submit_copy(flat((uintptr_t)to, from, size), HOST, DEVICE, stream, false);
}

CUresult model_cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return submit_copy(flat(to, from, size), DEVICE, DEVICE, NULL, true);
}

CUresult model_cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size,
                                    CUstream stream) {
  return submit_copy(flat(to, from, size), DEVICE, DEVICE, stream, false);
}

CUresult model_cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                 CUcontext from_context, size_t size, CUstream stream) {
  REQUIRE(handle_find(KIND_CONTEXT, to_context) && handle_find(KIND_CONTEXT, from_context),
          INVALID_CONTEXT);
  return model_cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

static enum side side_of(CUmemorytype type) {
  return type == CU_MEMORYTYPE_HOST ? HOST : type == CU_MEMORYTYPE_DEVICE ? DEVICE : ANYWHERE;
}

static CUresult read_rows(const CUDA_MEMCPY2D *rows, struct copy *out_copy) {
  REQUIRE(rows && rows->dstMemoryType && rows->srcMemoryType, INVALID_VALUE);
  if (rows->dstMemoryType == CU_MEMORYTYPE_ARRAY || rows->srcMemoryType == CU_MEMORYTYPE_ARRAY) {
    return call_not_modelled("a copy to or from an array");
  }
  REQUIRE(rows->Height <= 1 || (rows->dstPitch >= rows->dstXInBytes + rows->WidthInBytes &&
                                rows->srcPitch >= rows->srcXInBytes + rows->WidthInBytes),
          INVALID_VALUE);
  enum side to = side_of(rows->dstMemoryType), from = side_of(rows->srcMemoryType);
  struct copy copy = {
      .to = to == HOST ? (uintptr_t)rows->dstHost : rows->dstDevice,
      .from = from == HOST ? (uintptr_t)rows->srcHost : rows->srcDevice,
      .to_pitch = rows->dstPitch,
      .from_pitch = rows->srcPitch,
      .width = rows->WidthInBytes,
      .height = rows->Height,
  };
  copy.to += rows->dstY * rows->dstPitch + rows->dstXInBytes;
  copy.from += rows->srcY * rows->srcPitch + rows->srcXInBytes;
  *out_copy = copy;
  return CUDA_SUCCESS;
}

static CUresult submit_rows(const CUDA_MEMCPY2D *rows, CUstream stream, bool synchronous) {
  struct copy copy;
  TRY(read_rows(rows, &copy));
  return submit_copy(copy, side_of(rows->dstMemoryType), side_of(rows->srcMemoryType), stream,
                     synchronous);
}

CUresult copy_create(const CUDA_MEMCPY3D *params, struct context *context, struct work **out_work) {
  REQUIRE(params && params->WidthInBytes && params->Height && params->Depth, INVALID_VALUE);
  REQUIRE(!params->srcLOD && !params->dstLOD && !params->reserved0 && !params->reserved1,
          INVALID_VALUE);
  if (params->Depth > 1 || params->srcZ || params->dstZ) return call_not_modelled("a 3D copy");
  const CUDA_MEMCPY2D rows = {
      params->srcXInBytes, params->srcY,          params->srcMemoryType, params->srcHost,
      params->srcDevice,   params->srcArray,      params->srcPitch,      params->dstXInBytes,
      params->dstY,        params->dstMemoryType, params->dstHost,       params->dstDevice,
      params->dstArray,    params->dstPitch,      params->WidthInBytes,  params->Height};
  struct copy copy;
  TRY(read_rows(&rows, &copy));
  return make_copy(copy, side_of(rows.dstMemoryType), side_of(rows.srcMemoryType), context,
                   out_work);
}

CUresult model_cuMemcpy2D_v2(const CUDA_MEMCPY2D *rows) { return submit_rows(rows, NULL, true); }

CUresult model_cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *rows, CUstream stream) {
  return submit_rows(rows, stream, false);
}

void fill_run(const CUDA_MEMSET_NODE_PARAMS *fill) {
  size_t size = fill->width * fill->elementSize;
  if (!usable_now(fill->dst, span(fill->pitch, size, fill->height))) {
    driver_fault("a fill", "writes to freed memory");
    return;
  }
  trace_fill(fill);
  char *bytes = (char *)fill->dst;
  memcpy(bytes, &fill->value, fill->elementSize);
  for (size_t done = fill->elementSize; done < size; done *= 2) {
    memcpy(bytes + done, bytes, done < size - done ? done : size - done);
  }
  for (size_t row = 1; row < fill->height; ++row) memcpy(bytes + row * fill->pitch, bytes, size);
}

CUresult fill_create(const CUDA_MEMSET_NODE_PARAMS *fill, struct context *context,
                     struct work **out_work) {
  REQUIRE(fill && fill->width && fill->height, INVALID_VALUE);
  const unsigned unit = fill->elementSize;
  REQUIRE(unit == 1 || unit == 2 || unit == 4, INVALID_VALUE);
  REQUIRE(fill->dst % unit == 0 && fill->width <= SIZE_MAX / 2 / unit, INVALID_VALUE);
  size_t size = fill->width * unit;
  REQUIRE(fill->height == 1 || (fill->pitch >= size && fill->pitch % unit == 0 &&
                                fill->height <= SIZE_MAX / 2 / fill->pitch),
          INVALID_VALUE);
  TRY(check_range(fill->dst, span(fill->pitch, size, fill->height), DEVICE));
  struct work *work = *out_work = work_create(CU_GRAPH_NODE_TYPE_MEMSET, context);
  work->fill = *fill;
  work->target = origin_of(fill->dst);
  return CUDA_SUCCESS;
}

static CUresult submit_fill_rows(CUDA_MEMSET_NODE_PARAMS fill, CUstream handle) {
  struct stream *stream;
  struct work *work;
  TRY(stream_for_work(handle, &stream));
  if (!fill.width || !fill.height) return CUDA_SUCCESS;
  REQUIRE(fill.pitch % fill.elementSize == 0, INVALID_VALUE);
  TRY(fill_create(&fill, stream->context, &work));
  stream_submit(stream, work);
  return CUDA_SUCCESS;
}

static CUresult submit_fill(CUdeviceptr to, unsigned value, unsigned element_size, size_t count,
                            CUstream stream) {
  return submit_fill_rows((CUDA_MEMSET_NODE_PARAMS){to, 0, value, element_size, count, 1}, stream);
}

CUresult model_cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width,
                                  size_t height, CUstream stream) {
  /* GUESS(narrow-pitch): fills and copies by rows take any pitch that holds a row. */
  return submit_fill_rows((CUDA_MEMSET_NODE_PARAMS){to, pitch, value, 4, width, height}, stream);
}

CUresult model_cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return submit_fill(to, value, 1, count, stream);
}

CUresult model_cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count,
                                CUstream stream) {
  return submit_fill(to, value, 2, count, stream);
}

CUresult model_cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return submit_fill(to, value, 4, count, stream);
}

CUresult model_cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
  return submit_fill(to, value, 1, count, NULL);
}

CUresult model_cuMemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) {
  return submit_fill(to, value, 2, count, NULL);
}

CUresult model_cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
  return submit_fill(to, value, 4, count, NULL);
}
