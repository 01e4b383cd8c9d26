#include "call/call.h"

#include "base/error.h"

_Static_assert(RLN_MAX_DIMENSIONS < 1 << 7 && RLN_MAX_DEVICE_TYPE < 1 << 8 &&
                   RLN_MAX_DEVICE_ID < 1 << 12,
               "a tensor's header has no room for these limits");

rln_status rlni_call_grow(rlni_call *call, size_t extra) {
  const size_t used = rlni_call_size(call);
  if (extra > RLN_MAX_KEY_WORDS - used) {
    return rlni_fail(RLN_LIMIT_EXCEEDED,
                     "the arguments make a key of more than %d words, the limit: pass large data "
                     "as a tensor, or inside an object",
                     RLN_MAX_KEY_WORDS);
  }
  const size_t wanted = 2 * (used + extra);
  const size_t capacity = wanted < RLN_MAX_KEY_WORDS ? wanted : RLN_MAX_KEY_WORDS;
  uint64_t *words = malloc(capacity * sizeof *words);
  if (!words) return rlni_out_of_memory();
  memcpy(words, call->words, used * sizeof *words);
  rlni_call_end(call);
  *call = (rlni_call){words, words + used, words + capacity, call->storage};
  return RLN_OK;
}

rln_status rlni_call_add_tensor(rlni_call *call, const rln_tensor *tensor, bool read_only,
                                unsigned label) {
  const rln_device device = tensor->device;
  if (RLNI_UNLIKELY((uint32_t)tensor->ndim > RLN_MAX_DIMENSIONS)) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a tensor has 0 to %d dimensions, not %d",
                     RLN_MAX_DIMENSIONS, tensor->ndim);
  }
  if (RLNI_UNLIKELY(tensor->ndim && !tensor->shape)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a tensor's shape is NULL");
  }
  if (RLNI_UNLIKELY(!rlni_device_is_valid(device)))
    return rlni_device_check(device.type, device.id);
  const uint64_t header =
      rlni_device_header(device, rlni_device_has(device, RLNI_DEVICE_HAS_ADDRESSES)) |
      (read_only ? RLNI_HEADER_READ_ONLY : 0) | (uint64_t)label << RLNI_HEADER_LABEL_SHIFT;
  RLNI_TRY(rlni_call_reserve(call, rlni_tensor_words(header, (size_t)tensor->ndim)));
  call->next = rlni_encode_tensor(call->next, header, tensor, 0);
  return RLN_OK;
}
