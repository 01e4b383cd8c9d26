#include "graph/launch.h"

#include <string.h>

rln_status rlni_host_submit(unsigned action, rln_stream stream, const rlni_host_launch *launch,
                            const rlni_host_launch *recorded) {
  const rlni_backend *cpu = rlni_host_backend();
  rlni_capture *capture = rlni_thread.capture;
  if (capture) capture->watch.uses.recorded_args = NULL;
  if (action & RLNI_RUN) RLNI_TRY(rlni_capture_check_launch(cpu->run_host(stream, launch)));
  if ((action & RLNI_RECORD) && !rlni_is_refused(capture) &&
      cpu->record_host(capture->recording, recorded, &capture->watch.uses.recorded_args) !=
          RLN_OK) {
    rlni_refuse_for_error(capture);
  }
  return RLN_OK;
}

static void copy_on_host(void *args) {
  const rlni_copy *copy = args;
  for (size_t row = 0; row < copy->rows; row++) {
    memmove((char *)copy->to + copy->to_offset + row * copy->to_pitch,
            (const char *)copy->from + copy->from_offset + row * copy->from_pitch, copy->width);
  }
}

static void fill_on_host(void *args) {
  const rlni_fill *fill = args;
  const size_t size = fill->pattern_size * fill->count;
  char *to = (char *)fill->to + fill->offset;
  memcpy(to, &fill->pattern, fill->pattern_size);
  for (size_t done = fill->pattern_size; done < size; done *= 2) {
    memcpy(to + done, to, done < size - done ? done : size - done);
  }
}

rln_status rlni_submit_copy(unsigned action, rln_device device, rln_stream stream,
                            const rlni_copy *copy) {
  const rlni_host_launch launch = {copy_on_host, copy, sizeof *copy, .keep = NULL};
  if (rlni_is_host(device)) return rlni_host_submit(action, stream, &launch, &launch);
  rlni_open_device open;
  RLNI_TRY(rlni_device_open(device, &open));
  return rlni_device_close(&open, action ? open.backend->copy(stream, copy) : RLN_OK);
}

rln_status rlni_submit_fill(unsigned action, rln_device device, rln_stream stream,
                            const rlni_fill *fill) {
  const rlni_host_launch launch = {fill_on_host, fill, sizeof *fill, .keep = NULL};
  if (rlni_is_host(device)) return rlni_host_submit(action, stream, &launch, &launch);
  rlni_open_device open;
  RLNI_TRY(rlni_device_open(device, &open));
  return rlni_device_close(&open, action ? open.backend->fill(stream, fill) : RLN_OK);
}

/* A launch that takes bare addresses may write anywhere, so memory is no longer hashed. */
static unsigned admit_raw(rln_device device, rln_stream stream, const char *name) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return RLNI_RUN;
  rlni_watch_stop_hashing(&capture->watch);
  return rlni_capture_admit(capture, device, stream, name, NULL);
}

/* `offset` is that of the address in the arguments of the copy or fill that has just been made. */
static void note_use(rln_device device, size_t offset, const void *memory, size_t size) {
  if (!rlni_thread.capture) return;
  rlni_watch *watch = &rlni_thread.capture->watch;
  const size_t extent = rlni_device_has(device, RLNI_DEVICE_HAS_ADDRESSES) ? size : 1;
  const rlni_span span = {(uintptr_t)memory, (uintptr_t)memory + extent};
  if (rlni_watch_classify(watch, span) < RLNI_MEMORY_TEMPORARY)
    rlni_uses_add(&watch->uses, span, 0);
  if (rlni_is_host(device)) rlni_uses_patch_address(&watch->uses, offset, span);
}

static void trace_transfer(const void *to, rlni_trace_kind source_kind, uint64_t source,
                           size_t size) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return;
  rlni_watch_scalar(&capture->watch, 1, RLNI_TRACE_ADDRESS, (uintptr_t)to);
  rlni_watch_scalar(&capture->watch, 2, source_kind, source);
  rlni_watch_scalar(&capture->watch, 3, RLNI_TRACE_INT, size);
}

rln_status rln_copy(rln_device device, rln_stream stream, void *to, const void *from, size_t size) {
  if (!size) return RLN_OK;
  RLNI_REQUIRE(to && from);
  RLNI_TRY(rlni_device_check(device.type, device.id));
  const unsigned action = admit_raw(device, stream, "copy");
  trace_transfer(to, RLNI_TRACE_ADDRESS, (uintptr_t)from, size);
  RLNI_TRY(
      rlni_submit_copy(action, device, stream, &(rlni_copy){to, from, size, 1, size, size, 0, 0}));
  note_use(device, offsetof(rlni_copy, to), to, size);
  note_use(device, offsetof(rlni_copy, from), from, size);
  return RLN_OK;
}

rln_status rln_fill(rln_device device, rln_stream stream, void *to, const void *pattern,
                    size_t pattern_size, size_t count) {
  if (!pattern_size || pattern_size > 8 || (pattern_size & (pattern_size - 1))) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a fill pattern is 1, 2, 4 or 8 bytes, not %zu",
                     pattern_size);
  }
  if (!count) return RLN_OK;
  RLNI_REQUIRE(to && pattern);
  RLNI_TRY(rlni_device_check(device.type, device.id));
  if (count > SIZE_MAX / 2 / pattern_size) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a fill of %zu items is larger than any memory", count);
  }
  rlni_fill fill = {to, 0, pattern_size, count, 0};
  memcpy(&fill.pattern, pattern, pattern_size);
  const unsigned action = admit_raw(device, stream, "fill");
  trace_transfer(to, RLNI_TRACE_WORD64, fill.pattern, pattern_size * count);
  RLNI_TRY(rlni_submit_fill(action, device, stream, &fill));
  note_use(device, offsetof(rlni_fill, to), to, pattern_size * count);
  return RLN_OK;
}

rln_status rln_launch_host(rln_stream stream, void (*fn)(void *args), const void *args,
                           size_t size) {
  RLNI_REQUIRE(fn);
  RLNI_REQUIRE(args || !size);
  const rlni_host_launch launch = {fn, args, size, .users_own = true};
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return rlni_host_backend()->run_host(stream, &launch);
  const void *identity;
  memcpy((void *)&identity, (const void *)&fn, sizeof identity);
  rlni_watch_lose_track(&capture->watch);
  const unsigned action = rlni_capture_admit(capture, RLNI_CPU, stream, NULL, identity);
  for (size_t offset = 0; !rlni_is_refused(capture) && offset < size; offset += 8) {
    rlni_trace_add_bytes(&capture->graph->footprint.trace, (uint32_t)(offset / 8 + 1),
                         (const char *)args + offset, size - offset < 8 ? size - offset : 8,
                         &capture->graph->footprint.temporaries);
  }
  return rlni_host_submit(action, stream, &launch, &launch);
}

void rln_kernel_fail(rln_status status, const char *message) {
  if (status != RLN_OK && rlni_thread.kernel_status == RLN_OK) {
    rlni_thread.kernel_status = rln_set_error(status, NULL, message);
  }
}
