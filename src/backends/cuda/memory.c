#include "backends/cuda/memory.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/driver.h"

/* Memory that could not be freed yet, because someone else was capturing. */
typedef struct leftover {
  struct leftover *next;
  void *context, *data;
} leftover;
static leftover *leftovers;

rln_status rlni_cuda_alloc(int32_t id, size_t size, void **out_data) {
  uint64_t address = 0;
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.allocate(&address, size));
  *out_data = code ? NULL : rlni_cuda_pointer(address);
  if (!code) return RLN_OK;
  char action[64];
  snprintf(action, sizeof action, "allocate %zu bytes on cuda:%d", size, id);
  return rlni_cuda_check(code, action);
}

static void put_off(leftover *item) {
  rlni_lock(RLNI_LOCK_DRIVERS);
  item->next = leftovers;
  leftovers = item;
  rlni_unlock(RLNI_LOCK_DRIVERS);
}

static leftover *take_leftovers(void) {
  rlni_lock(RLNI_LOCK_DRIVERS);
  leftover *all = leftovers;
  leftovers = NULL;
  rlni_unlock(RLNI_LOCK_DRIVERS);
  return all;
}

/* cuMemFree does not promise to wait for the device, so we do. Waiting would break a capture, so
 * this gives false if the default stream shows that a blocking stream is being captured. */
static bool finish_device(void) {
  int status;
  if (rlni_cu.is_capturing(NULL, &status) == RLNI_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return false;
  int code = rlni_cu.context_synchronize();
  if (code) code = rlni_cu.context_synchronize();
  return !code || rlni_cuda_is_fatal(code);
}

void rlni_cuda_free(void *data) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(true);
  leftover *item = take_leftovers();
  void *context = NULL;
  rlni_cu.context_current(&context);
  const bool idle = finish_device();
  for (leftover *next; item; item = next) {
    next = item->next;
    if (idle && item->context == context) {
      rlni_cu.release((uintptr_t)item->data);
      free(item);
    } else {
      put_off(item);
    }
  }
  if (idle) {
    rlni_cu.release((uintptr_t)data);
  } else if ((item = malloc(sizeof *item))) {
    *item = (leftover){NULL, context, data};
    put_off(item);
  }
  rlni_cuda_relaxed_end(relaxed, 0);
}

static bool is_driver_pitch(size_t pitch, size_t width) {
  return pitch >= width && pitch <= INT32_MAX;
}

rln_status rlni_cuda_copy(rln_stream stream, const rlni_copy *copy) {
  const uint64_t to = (uintptr_t)copy->to + copy->to_offset;
  const uint64_t from = (uintptr_t)copy->from + copy->from_offset;
  int code = 0;
  if (copy->rows > 1 && is_driver_pitch(copy->to_pitch, copy->width) &&
      is_driver_pitch(copy->from_pitch, copy->width)) {
    const rlni_cu_copy_2d rows = {
        .from = {.type = RLNI_CU_MEMORYTYPE_UNIFIED, .device = from, .pitch = copy->from_pitch},
        .to = {.type = RLNI_CU_MEMORYTYPE_UNIFIED, .device = to, .pitch = copy->to_pitch},
        .width = copy->width,
        .height = copy->rows};
    code = rlni_cu.copy_2d(&rows, stream);
  } else {
    for (size_t row = 0; row < copy->rows && !code; row++) {
      code = rlni_cu.copy(to + row * copy->to_pitch, from + row * copy->from_pitch, copy->width,
                          stream);
    }
  }
  return rlni_cuda_check(code, "copy memory");
}

/* The driver fills at most four bytes at a time, so an 8-byte pattern is filled as two columns. */
static int fill_64(uint64_t to, uint64_t pattern, size_t count, rln_stream stream) {
  unsigned halves[2];
  memcpy(halves, &pattern, sizeof halves);
  if (count > SIZE_MAX / sizeof pattern) return RLNI_CUDA_ERROR_INVALID_VALUE;
  if (halves[0] == halves[1]) return rlni_cu.fill_32(to, halves[0], count * 2, stream);
  const int code = rlni_cu.fill_2d(to, sizeof pattern, halves[0], 1, count, stream);
  return code ? code
              : rlni_cu.fill_2d(to + sizeof *halves, sizeof pattern, halves[1], 1, count, stream);
}

rln_status rlni_cuda_fill(rln_stream stream, const rlni_fill *fill) {
  const uint64_t to = (uintptr_t)fill->to + fill->offset, pattern = fill->pattern;
  const size_t size = fill->pattern_size, count = fill->count;
  const int code = size == 1   ? rlni_cu.fill_8(to, (unsigned char)pattern, count, stream)
                   : size == 2 ? rlni_cu.fill_16(to, (unsigned short)pattern, count, stream)
                   : size == 4 ? rlni_cu.fill_32(to, (unsigned)pattern, count, stream)
                               : fill_64(to, pattern, count, stream);
  return rlni_cuda_check(code, "fill memory");
}

rln_status rlni_cuda_upload(rln_stream stream, void *to, const void *host, size_t size) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(true);
  int code = rlni_cu.upload((uintptr_t)to, host, size, stream);
  if (!code) code = rlni_cu.stream_synchronize(stream);
  return rlni_cuda_check(rlni_cuda_relaxed_end(relaxed, code), "copy from host memory");
}

rln_status rlni_cuda_download(rln_stream stream, void *host, const void *from, size_t offset,
                              size_t size) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(true);
  int code = rlni_cu.download(host, (uintptr_t)from + offset, size, stream);
  if (!code) code = rlni_cu.stream_synchronize(stream);
  return rlni_cuda_check(rlni_cuda_relaxed_end(relaxed, code), "copy to host memory");
}
