#include "call/buffers.h"

#include <stdlib.h>

#include "graph/retire.h"

rln_status rlni_buffers_of(rlni_buffers *buffers, rln_device device, const rlni_backend *backend,
                           rlni_device_buffers **out) {
  for (size_t i = 0; i < buffers->devices.count; i++) {
    *out = &buffers->devices.items[i];
    if (rlni_device_equal((*out)->holder->device, device)) return RLN_OK;
  }
  rlni_graph *holder =
      RLNI_RESERVE(buffers->devices, 1) ? rlni_graph_new(device, backend, buffers->owner) : NULL;
  if (!holder) return RLN_OUT_OF_MEMORY;
  const rln_status status = rlni_replay_order_create(device, false, &holder->order);
  if (status != RLN_OK) {
    rlni_graph_release(holder);
    return status;
  }
  *out = &buffers->devices.items[buffers->devices.count++];
  **out = (rlni_device_buffers){.holder = holder};
  return RLN_OK;
}

/* NULL if memory ran out. */
static rlni_buffer_blocks *blocks_of(rlni_device_buffers *on_device, const rlni_copied *item) {
  while (on_device->parameters.count <= item->parameter) {
    if (!RLNI_PUSH(on_device->parameters, (rlni_parameter_blocks){0})) return NULL;
  }
  rlni_parameter_blocks *parameter = &on_device->parameters.items[item->parameter];
  while (parameter->count <= item->ordinal) {
    if (!RLNI_PUSH(*parameter, (rlni_buffer_blocks){0})) return NULL;
  }
  return &parameter->items[item->ordinal];
}

RLNI_COLD static rln_status add_block(rlni_buffers *buffers, rlni_graph *holder,
                                      rlni_buffer_blocks *blocks, rlni_buffer_block block) {
  rlni_holds *holds = &holder->footprint.holds;
  if (!RLNI_RESERVE(*blocks, 1) || !RLNI_RESERVE(*holds, 1)) return RLN_OUT_OF_MEMORY;
  if (!buffers->reserve(buffers->owner, buffers->bytes + block.size)) return RLN_OK;
  const rln_status status = rln_alloc(holder->device, block.size, &block.data, &block.owner);
  if (status != RLN_OK) {
    buffers->reserve(buffers->owner, buffers->bytes);
    return status;
  }
  buffers->bytes += block.size;
  holds->items[holds->count++] = (rlni_hold){block.owner, rlni_object_drop};
  blocks->items[blocks->count++] = block;
  return RLN_OK;
}

rln_status rlni_buffers_assign(rlni_buffers *buffers, rlni_device_buffers *on_device,
                               const void *context, size_t size, rlni_copied *item) {
  rlni_buffer_blocks *blocks = blocks_of(on_device, item);
  if (!blocks) return RLN_OUT_OF_MEMORY;
  size_t index = 0, largest = 0;
  for (; index < blocks->count; index++) {
    if (blocks->items[index].context != context) continue;
    if ((largest = blocks->items[index].size) >= size) break;
  }
  if (RLNI_UNLIKELY(index == blocks->count)) {
    const rlni_buffer_block wanted = {context, .size = size > 2 * largest ? size : 2 * largest};
    RLNI_TRY(add_block(buffers, on_device->holder, blocks, wanted));
    if (index == blocks->count) return RLN_OK;
  }
  item->buffer.data = blocks->items[index].data;
  item->block = blocks->items[index].owner;
  return RLN_OK;
}

void rlni_buffers_clear(rlni_buffers *buffers) {
  for (size_t i = 0; i < buffers->devices.count; i++) {
    rlni_device_buffers *on_device = &buffers->devices.items[i];
    for (size_t j = 0; j < on_device->parameters.count; j++) {
      const rlni_parameter_blocks *parameter = &on_device->parameters.items[j];
      for (size_t k = 0; k < parameter->count; k++) free(parameter->items[k].items);
      free(parameter->items);
    }
    free(on_device->parameters.items);
    rlni_graph_release(on_device->holder);
  }
  free(buffers->devices.items);
  *buffers = (rlni_buffers){.owner = buffers->owner, .reserve = buffers->reserve};
}
