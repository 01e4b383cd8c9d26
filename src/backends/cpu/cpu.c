#include "backends/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/object.h"

enum { ALIGNMENT = 64 };

static rln_status device_count(int32_t *out_count) {
  *out_count = 1;
  return RLN_OK;
}

static rln_status device_name(int32_t id, char *out_name, size_t capacity) {
  (void)id;
  char line[256], model[128] = "CPU";
  FILE *file = fopen("/proc/cpuinfo", "re");
  while (file && fgets(line, sizeof line, file)) {
    if (sscanf(line, "model name : %127[^\n]", model) == 1) break;
  }
  if (file) fclose(file);
  snprintf(out_name, capacity, "%s", model);
  return RLN_OK;
}

static rln_status allocate(int32_t id, size_t size, void **out_data) {
  (void)id;
  if (size < SIZE_MAX / 2 && !posix_memalign(out_data, ALIGNMENT, size)) return RLN_OK;
  return rlni_fail(RLN_OUT_OF_MEMORY, "cannot allocate %zu bytes of host memory", size);
}

static rln_status transfer(rln_stream stream, void *to, const void *from, size_t size) {
  RLNI_TRY(rlni_cpu_stream_synchronize(stream));
  memmove(to, from, size);
  return RLN_OK;
}

static rln_status download(rln_stream stream, void *host, const void *from, size_t offset,
                           size_t size) {
  return transfer(stream, host, (const char *)from + offset, size);
}

/* A replay that has ended on a worker holds a reference until it is collected. */
static void destroy(void *exec) {
  if (rlni_object_references(exec) > 1) rlni_cpu_collect();
  rln_object_release(exec);
}

const rlni_backend rlni_cpu_backend = {
    .runs_while_recording = true,
    .default_stream_is_inline = true,
    .patches_launches = true,
    .device_count = device_count,
    .device_name = device_name,
    .stream_create = rlni_cpu_stream_create,
    .stream_destroy = rlni_cpu_stream_destroy,
    .stream_synchronize = rlni_cpu_stream_synchronize,
    .event_create = rlni_cpu_event_create,
    .event_destroy = rlni_cpu_event_destroy,
    .event_record = rlni_cpu_event_record,
    .event_wait = rlni_cpu_event_wait,
    .event_query = rlni_cpu_event_query,
    .event_synchronize = rlni_cpu_event_synchronize,
    .alloc = allocate,
    .free = free,
    .upload = transfer,
    .download = download,
    .run_host = rlni_cpu_run,
    .record_host = rlni_cpu_record,
    .capture_begin = rlni_cpu_capture_begin,
    .capture_end = rlni_cpu_capture_end,
    .launch = rlni_cpu_replay,
    .destroy = destroy,
};
