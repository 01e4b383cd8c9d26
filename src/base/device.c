#include "base/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* The first row for a type has its name. Later rows are other names that TVM-FFI and PyTorch
 * use. */
static const struct {
  char name[13];
  uint8_t type;
} device_types[] = {
    {"cpu", 1},           {"cuda", 2},    {"cuda_host", 3}, {"opencl", 4},     {"vulkan", 7},
    {"metal", 8},         {"vpi", 9},     {"rocm", 10},     {"rocm_host", 11}, {"ext_dev", 12},
    {"cuda_managed", 13}, {"oneapi", 14}, {"webgpu", 15},   {"hexagon", 16},   {"maia", 17},
    {"trn", 18},          {"tpu", 19},    {"tpu_host", 20}, {"ascend", 21},    {"mps", 8},
    {"xpu", 14},          {"wgpu", 15},
};

const char *rln_device_type_name(int32_t type) {
  for (size_t i = 0; i < RLNI_COUNT(device_types); i++) {
    if (device_types[i].type == type) return device_types[i].name;
  }
  return NULL;
}

rln_status rlni_device_check(int64_t type, int64_t id) {
  if (type < 1 || type > RLN_MAX_DEVICE_TYPE) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "device type %" PRId64 " is not between 1 and %d", type,
                     RLN_MAX_DEVICE_TYPE);
  }
  if (id < 0 || id > RLN_MAX_DEVICE_ID) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "device id %" PRId64 " is not between 0 and %d", id,
                     RLN_MAX_DEVICE_ID);
  }
  return RLN_OK;
}

rlni_device_text rlni_device_format(rln_device device) {
  rlni_device_text out;
  const char *name = rln_device_type_name(device.type);
  if (name) {
    snprintf(out.text, sizeof out.text, "%.12s:%d", name, device.id);
  } else {
    snprintf(out.text, sizeof out.text, "%d:%d", device.type, device.id);
  }
  return out;
}

rln_status rln_device_parse(const char *text, rln_device *out_device) {
  RLNI_REQUIRE(out_device);
  *out_device = (rln_device){0, 0};
  RLNI_REQUIRE(text);
  /* What follows a space is a TVM target's options, which TVM-FFI ignores too. */
  size_t length = 0;
  while (text[length] && text[length] != ':' && text[length] != ' ') length++;
  int32_t type = 0;
  for (size_t i = 0; i < RLNI_COUNT(device_types) && !type; i++) {
    const char *name = device_types[i].name;
    if (!strncmp(name, text, length) && !name[length]) type = device_types[i].type;
  }
  if (!type) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "unknown device '%.64s': try 'cpu' or 'cuda:0'", text);
  }
  int32_t id = 0;
  if (text[length] == ':') {
    const char *start = text + length + 1, *end = start;
    while (*end >= '0' && *end <= '9' && id <= RLN_MAX_DEVICE_ID) id = id * 10 + (*end++ - '0');
    if (end == start || (*end && *end != ' ') || id > RLN_MAX_DEVICE_ID) {
      return rlni_fail(RLN_INVALID_ARGUMENT, "device id '%.64s' is not a number between 0 and %d",
                       start, RLN_MAX_DEVICE_ID);
    }
  }
  *out_device = (rln_device){type, id};
  return RLN_OK;
}
