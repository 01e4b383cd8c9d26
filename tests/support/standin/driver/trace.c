/* The text record of the work that has run. */
#include <stdarg.h>
#include <stdio.h>

#include "driver/model.h"

static bool tracing;
static char *text;
static size_t length, capacity;

__attribute__((format(printf, 1, 2))) static void put(const char *format, ...) {
  for (;;) {
    va_list arguments;
    va_start(arguments, format);
    size_t needed = (size_t)vsnprintf(text + length, capacity - length, format, arguments);
    va_end(arguments);
    if (needed < capacity - length) {
      length += needed;
      return;
    }
    text = reallocate(text, capacity = 2 * capacity + needed);
  }
}

void trace_launch(const struct launch *launch) {
  if (!tracing) return;
  put("%s grid=%u,%u,%u block=%u,%u,%u shared=%u args=", launch->function->kernel->name,
      launch->grid[0], launch->grid[1], launch->grid[2], launch->block[0], launch->block[1],
      launch->block[2], launch->shared_bytes);
  for (size_t i = 0; i < launch->count; ++i) {
    const unsigned char *bytes = launch->values[i];
    if (i) put(",");
    for (size_t j = 0; j < launch->sizes[i]; ++j) put("%02x", bytes[j]);
  }
  put("\n");
}

void trace_copy(const struct copy *copy) {
  if (!tracing) return;
  put("copy to=%#llx from=%#llx bytes=%zu rows=%zu\n", copy->to, copy->from, copy->width,
      copy->height);
}

void trace_fill(const CUDA_MEMSET_NODE_PARAMS *fill) {
  if (!tracing) return;
  put("fill to=%#llx value=%#x size=%u count=%zu\n", fill->dst, fill->value, fill->elementSize,
      fill->width);
}

void standin_trace_start(void) {
  driver_lock();
  free(text);
  text = allocate(capacity = 4096);
  length = 0;
  tracing = true;
  driver_unlock();
}

void standin_trace_stop(void) {
  driver_lock();
  tracing = false;
  driver_unlock();
}

const char *standin_trace(void) {
  driver_lock();
  const char *result = text ? text : "";
  driver_unlock();
  return result;
}
