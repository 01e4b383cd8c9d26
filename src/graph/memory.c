/* Device memory, and who keeps it. */
#include <stdlib.h>

#include "graph/capture.h"
#include "graph/retire.h"

static void free_block(void *pointer) {
  rlni_block *block = pointer;
  if (!rlni_is_host(block->device)) {
    rlni_block_retire(block);
    return;
  }
  rlni_host_backend()->free(block->data);
  free(block);
}

/* Memory given up during a capture may be in the graph, which therefore takes it over. */
static void release_block(void *block) {
  rlni_capture *capture = rlni_recording();
  if (capture && RLNI_PUSH(capture->graph->footprint.holds, (rlni_hold){block, free_block})) return;
  if (capture) rlni_refuse_for_error(capture);
  free_block(block);
}

rln_status rln_alloc(rln_device device, size_t size, void **out_data, rln_object **out_owner) {
  RLNI_REQUIRE(out_data && out_owner);
  *out_data = NULL;
  *out_owner = NULL;
  rlni_destroy_retired(NULL);
  rlni_open_device open;
  RLNI_TRY(rlni_device_open(device, &open));
  rlni_block *block = malloc(sizeof *block);
  if (!block) return rlni_device_close(&open, rlni_out_of_memory());
  *block = (rlni_block){.device = device, .generation = rlni_fork_generation};
  const rln_status status =
      rlni_device_close(&open, open.backend->alloc(device.id, size ? size : 1, &block->data));
  if (status != RLN_OK) {
    free(block);
    return status;
  }
  if (rln_object_create(block, release_block, out_owner) != RLN_OK) {
    free_block(block);
    return RLN_OUT_OF_MEMORY;
  }
  *out_data = block->data;
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return RLN_OK;
  const uintptr_t begin = (uintptr_t)block->data;
  const unsigned host = rlni_is_host(device) ? RLNI_NEW_ON_HOST | RLNI_NEW_BLANK : 0;
  const size_t extent = rlni_device_has(device, RLNI_DEVICE_HAS_ADDRESSES) ? size : 1;
  rlni_watch_new(&capture->watch, (rlni_span){begin, begin + extent}, host | RLNI_NEW_COUNTED);
  capture->graph->footprint.bytes += size;
  if (capture->mode & RLNI_RECORD) rlni_capture_keep(capture, *out_owner);
  return RLN_OK;
}
