#include "backends/opencl/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/opencl/loaders.h"
#include "backends/opencl/observer.h"
#include "base/containers.h"
#include "relaunch/opencl.h"

static const char LOADER[] = "libOpenCL.so.1";
enum { MAX_PLATFORMS = 64 };

typedef struct {
  cl_device_id handle;
  _Atomic(cl_command_queue) default_queue;
} known_device;

rlni_cl_slot rlni_cl_calls[RLNI_CL_SLOTS];
const rlni_cl_layer *rlni_cl_loaded_layer;

static pthread_once_t opening = PTHREAD_ONCE_INIT;
static _Atomic uint32_t opened_in; /* one more than the fork generation, once opening has begun */
static RLNI_VECTOR(known_device) devices;
static char absence[RLNI_REASON_SIZE]; /* why there are no devices */
static _Thread_local known_device *entered;

rln_status rlni_cl_fail(cl_int code, const char *call) {
  const bool memory = code == RLNI_CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                      code == RLNI_CL_OUT_OF_HOST_MEMORY || code == RLNI_CL_INVALID_BUFFER_SIZE;
  const char *meaning = memory                               ? ": not enough memory"
                        : code == RLNI_CL_INVALID_CONTEXT    ? ": its objects are of two contexts"
                        : code == RLNI_CL_INVALID_MEM_OBJECT ? ": that is not a cl_mem"
                                                             : "";
  const rln_status status = memory ? RLN_OUT_OF_MEMORY : RLN_DRIVER_ERROR;
  rlni_set_error(status, code, "%s failed with OpenCL error %d%s", call, code, meaning);
  return status;
}

static rln_status resolve_calls(void *loader) {
#define NAME_ROW(slot, result, name, ...) {slot, #name},
  static const struct {
    uint8_t slot;
    char name[31];
  } calls[] = {RLNI_CL_DRIVER_CALLS(NAME_ROW)};
  for (size_t i = 0; i < RLNI_COUNT(calls); i++) {
    rlni_cl_calls[calls[i].slot] = (rlni_cl_slot)dlsym(loader, calls[i].name);
    if (!rlni_cl_calls[calls[i].slot]) {
      return rlni_fail(RLN_UNAVAILABLE, "the OpenCL loader has no %s: relaunch needs OpenCL 1.2",
                       calls[i].name);
    }
  }
  return RLN_OK;
}

static rln_status find_calls(void) {
  if (!rlni_cl_loaders_count() && !rlni_cl_layer_find() && !dlopen(LOADER, RTLD_NOW)) {
    return rlni_fail(RLN_UNAVAILABLE, "no OpenCL loader: %s", dlerror());
  }
  rlni_cl_loaders loaders;
  RLNI_TRY(rlni_cl_loaders_start(NULL, &loaders));
  rlni_cl_loaded_layer = rlni_cl_layer_find();
  if (!rlni_cl_loaded_layer) {
    return loaders.first ? resolve_calls(loaders.first)
                         : rlni_fail(RLN_UNAVAILABLE, "%s is not an OpenCL loader", LOADER);
  }
  memcpy((void *)rlni_cl_calls, (const void *)rlni_cl_loaded_layer->below(), sizeof rlni_cl_calls);
  return RLN_OK;
}

/* A platform that has no device, or fails to list them, does not hide the others. */
static rln_status add_devices(cl_platform_id platform) {
  cl_uint count = 0;
  if (CL(clGetDeviceIDs)(platform, RLNI_CL_DEVICE_TYPE_ALL, 0, NULL, &count) || !count) {
    return RLN_OK;
  }
  if (!RLNI_RESERVE(devices, count)) return RLN_OUT_OF_MEMORY;
  cl_device_id *handles = (cl_device_id *)calloc(count, sizeof(cl_device_id));
  if (!handles) return rlni_out_of_memory();
  if (CL(clGetDeviceIDs)(platform, RLNI_CL_DEVICE_TYPE_ALL, count, handles, NULL)) count = 0;
  for (cl_uint i = 0; i < count; i++)
    devices.items[devices.count++] = (known_device){handles[i], NULL};
  free((void *)handles);
  return RLN_OK;
}

static rln_status find_devices(void) {
  RLNI_TRY(find_calls());
  cl_platform_id platforms[MAX_PLATFORMS];
  cl_uint count = 0;
  if (CL(clGetPlatformIDs)(MAX_PLATFORMS, platforms, &count)) count = 0;
  for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++) RLNI_TRY(add_devices(platforms[i]));
  if (devices.count) return RLN_OK;
  return rlni_fail(RLN_UNAVAILABLE, "the OpenCL loader finds no %s: install a driver, such as PoCL",
                   count ? "device" : "platform");
}

static void open_once(void) {
  opened_in = rlni_fork_generation + 1;
  if (find_devices() != RLN_OK) {
    devices.count = 0;
    snprintf(absence, sizeof absence, "%s", rln_last_error());
  } else if (rlni_cl_loaded_layer) {
    rlni_cl_loaded_layer->observe(&rlni_cl_capture_observer);
  }
}

static rln_status open_driver(void) {
  const uint32_t generation = RLNI_LOAD(opened_in);
  if (RLNI_UNLIKELY(generation && generation != rlni_fork_generation + 1)) {
    return rlni_fail(RLN_UNAVAILABLE, "OpenCL was opened before this process was forked");
  }
  pthread_once(&opening, open_once);
  return devices.count ? RLN_OK : rlni_fail(RLN_UNAVAILABLE, "%s", absence);
}

static rln_status find_device(int32_t id, known_device **out_device) {
  RLNI_TRY(open_driver());
  if ((size_t)id >= devices.count) {
    return rlni_fail(RLN_UNAVAILABLE, "there is no opencl:%d: the last device is opencl:%zu", id,
                     devices.count - 1);
  }
  *out_device = &devices.items[id];
  return RLN_OK;
}

rln_status rlni_cl_device_count(int32_t *out_count) {
  RLNI_TRY(open_driver());
  *out_count = (int32_t)devices.count;
  return RLN_OK;
}

rln_status rlni_cl_device_name(int32_t id, char *out_name, size_t capacity) {
  known_device *device;
  RLNI_TRY(find_device(id, &device));
  char name[1024];
  RLNI_TRY(CL_ASK(clGetDeviceInfo, device->handle, CL_DEVICE_NAME, &name));
  snprintf(out_name, capacity, "%s", name);
  return RLN_OK;
}

rln_status rlni_cl_enter(int32_t id, void **out_token) {
  known_device *device;
  RLNI_TRY(find_device(id, &device));
  *out_token = entered == device ? NULL : entered;
  entered = device;
  return RLN_OK;
}

void rlni_cl_leave(void *token) { entered = token; }

/* Like the queue, its context lasts as long as the process. */
RLNI_COLD static rln_status make_default_queue(known_device *device) {
  cl_int code;
  cl_context context = CL(clCreateContext)(NULL, 1, &device->handle, NULL, NULL, &code);
  RLNI_TRY(rlni_cl_check(code, "clCreateContext"));
  cl_command_queue queue = CL(clCreateCommandQueue)(context, device->handle, 0, &code), none = NULL;
  if (!code && !atomic_compare_exchange_strong(&device->default_queue, &none, queue)) {
    CL(clReleaseCommandQueue)(queue);
  }
  CL(clReleaseContext)(context);
  return rlni_cl_check(code, "clCreateCommandQueue");
}

rln_status rlni_cl_queue(rln_stream stream, cl_command_queue *out_queue) {
  if (!stream && !entered->default_queue) RLNI_TRY(make_default_queue(entered));
  *out_queue = stream ? stream : entered->default_queue;
  return RLN_OK;
}

rln_status rlni_cl_place_of(rln_stream stream, rlni_cl_place *out_place) {
  cl_command_queue queue;
  RLNI_TRY(rlni_cl_queue(stream, &queue));
  RLNI_TRY(CL_ASK(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, &out_place->context));
  return CL_ASK(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, &out_place->device);
}

rln_status rln_opencl_device(rln_stream queue, rln_device *out_device) {
  RLNI_REQUIRE(out_device);
  *out_device = (rln_device){0};
  RLNI_REQUIRE(queue);
  RLNI_TRY(open_driver());
  rlni_cl_place place;
  RLNI_TRY(rlni_cl_place_of(queue, &place));
  for (cl_device_id handle = place.device; handle;) {
    for (size_t id = 0; id < devices.count; id++) {
      if (devices.items[id].handle != handle) continue;
      *out_device = (rln_device){RLN_DEVICE_OPENCL, (int32_t)id};
      return RLN_OK;
    }
    RLNI_TRY(CL_ASK(clGetDeviceInfo, handle, CL_DEVICE_PARENT_DEVICE, &handle));
  }
  return rlni_fail(RLN_NOT_FOUND, "the queue's device is not one that the OpenCL loader lists");
}
