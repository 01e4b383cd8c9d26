#include "backends/cuda/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static const char LIBRARY[] = "libcuda.so.1";

rlni_cuda_calls rlni_cu;
static int device_count;
/* One more than the fork generation that opened the driver; 0 until then. */
static _Atomic uint32_t opened_in;
/* Retained for the life of the process: the last release would reset the device. */
static void *_Atomic contexts[RLN_MAX_DEVICE_ID + 1];

bool rlni_cuda_is_fatal(int code) {
  return code == RLNI_CUDA_ERROR_DEINITIALIZED || code == RLNI_CUDA_ERROR_CONTAINED ||
         code == RLNI_CUDA_ERROR_ILLEGAL_ADDRESS || code == RLNI_CUDA_ERROR_LAUNCH_TIMEOUT ||
         code == RLNI_CUDA_ERROR_ASSERT ||
         (code >= RLNI_CUDA_ERROR_HARDWARE_STACK_ERROR && code <= RLNI_CUDA_ERROR_LAUNCH_FAILED) ||
         code == RLNI_CUDA_ERROR_TENSOR_MEMORY_LEAK ||
         code == RLNI_CUDA_ERROR_MPS_CLIENT_TERMINATED || code == RLNI_CUDA_ERROR_EXTERNAL_DEVICE;
}

static const char *error_name(const rlni_cuda_calls *calls, int code) {
  const char *name = NULL;
  return calls->error_name && !calls->error_name(code, &name) && name ? name : "an unknown error";
}

static const char *advice_for(int code) {
  switch (code) {
    case RLNI_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
      return "; an earlier call broke the capture, such as a synchronization, cudaMalloc, cudaFree "
             "or work on the default stream";
    case RLNI_CUDA_ERROR_STREAM_CAPTURE_UNJOINED:
      return "; the function forked to another stream, and never joined it";
    case RLNI_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
      return "; the default stream cannot be used while a blocking stream is being captured, as "
             "one is during a check";
    default:
      return rlni_cuda_is_fatal(code) ? "; the device is unusable until the process restarts" : "";
  }
}

void rlni_cuda_set_error(int code, const char *action) {
  rlni_set_error(code == RLNI_CUDA_ERROR_OUT_OF_MEMORY ? RLN_OUT_OF_MEMORY : RLN_DRIVER_ERROR, code,
                 "CUDA could not %s: %s (%d)%s", action, error_name(&rlni_cu, code), code,
                 advice_for(code));
}

static rln_status unavailable(const rlni_cuda_calls *calls, const char *call, int code) {
  rlni_set_error(RLN_UNAVAILABLE, code, "CUDA is unavailable: %s gave %s (%d)", call,
                 error_name(calls, code), code);
  return RLN_UNAVAILABLE;
}

static rln_status find_calls(void *library, rlni_cuda_calls *calls) {
#define ROW(field, name, version, parameters) {#name, version, offsetof(rlni_cuda_calls, field)},
  static const struct {
    char name[36];
    uint16_t version, offset;
  } rows[] = {RLNI_CUDA_CALLS(ROW)};
#undef ROW
  rlni_cu_driver_version get_version;
  rlni_cu_find find;
  *(void **)&get_version = dlsym(library, "cuDriverGetVersion");
  *(void **)&find = dlsym(library, "cuGetProcAddress_v2");
  if (!get_version) {
    return rlni_fail(RLN_UNAVAILABLE, "CUDA is unavailable: %s is not a CUDA driver", LIBRARY);
  }
  int version = 0, code = get_version(&version);
  if (code) return unavailable(calls, "cuDriverGetVersion", code);
  if (version < RLNI_CUDA_OLDEST_DRIVER || !find) {
    return rlni_fail(RLN_UNAVAILABLE,
                     "CUDA is unavailable: the driver is for CUDA %d.%d, and relaunch needs %d.0 "
                     "or later",
                     version / 1000, version % 1000 / 10, RLNI_CUDA_OLDEST_DRIVER / 1000);
  }
  calls->version = version;
  for (size_t i = 0; i < RLNI_COUNT(rows); i++) {
    if (rows[i].version > version) continue;
    void *address = NULL;
    int outcome;
    code = find(rows[i].name, &address, rows[i].version, RLNI_CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                &outcome);
    if (code) return unavailable(calls, "cuGetProcAddress", code);
    if (!address && rows[i].version <= RLNI_CUDA_OLDEST_DRIVER) {
      return rlni_fail(RLN_UNAVAILABLE, "CUDA is unavailable: the driver has no %s", rows[i].name);
    }
    memcpy((char *)calls + rows[i].offset, (const void *)&address, sizeof address);
  }
  return RLN_OK;
}

/* Loading runs foreign constructors, so only the result is published under the lock. */
RLNI_COLD static rln_status open_slowly(void) {
  const uint32_t opener = atomic_load_explicit(&opened_in, memory_order_acquire);
  if (opener && opener != rlni_fork_generation + 1) {
    return rlni_fail(RLN_UNAVAILABLE,
                     "CUDA is unavailable: this process was forked after its parent began to use "
                     "CUDA; start it with spawn or exec");
  }
  void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE);
  if (!library) {
    return rlni_fail(RLN_UNAVAILABLE, "CUDA is unavailable: no driver was found (%s)", dlerror());
  }
  rlni_cuda_calls calls = {0};
  const rln_status status = find_calls(library, &calls);
  dlclose(library);
  RLNI_TRY(status);
  int count = 0, code = calls.init(0);
  if (code) return unavailable(&calls, "cuInit", code);
  code = calls.device_count(&count);
  if (code) return unavailable(&calls, "cuDeviceGetCount", code);
  rlni_lock(RLNI_LOCK_DRIVERS);
  if (!RLNI_LOAD(opened_in)) {
    rlni_cu = calls;
    device_count = count;
    atomic_store_explicit(&opened_in, rlni_fork_generation + 1, memory_order_release);
  }
  rlni_unlock(RLNI_LOCK_DRIVERS);
  return RLN_OK;
}

RLNI_INLINE rln_status open_driver(void) {
  const uint32_t opener = atomic_load_explicit(&opened_in, memory_order_acquire);
  return RLNI_LIKELY(opener == rlni_fork_generation + 1) ? RLN_OK : open_slowly();
}

rln_status rlni_cuda_device_count(int32_t *out_count) {
  RLNI_TRY(open_driver());
  *out_count = device_count;
  return RLN_OK;
}

static rln_status find_device(int32_t id, int *out_device) {
  if (id >= device_count) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "there is no device cuda:%d: the driver has %d", id,
                     device_count);
  }
  return rlni_cuda_check(rlni_cu.device_get(out_device, id), "find a device");
}

rln_status rlni_cuda_device_name(int32_t id, char *out_name, size_t capacity) {
  int device;
  char name[256] = "";
  RLNI_TRY(open_driver());
  RLNI_TRY(find_device(id, &device));
  RLNI_TRY(rlni_cuda_check(rlni_cu.device_name(name, sizeof name - 1, device), "name a device"));
  snprintf(out_name, capacity, "%s", name);
  return RLN_OK;
}

RLNI_COLD static rln_status retain_context(int32_t id, void **out_context) {
  int device;
  RLNI_TRY(find_device(id, &device));
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.context_retain(out_context, device));
  RLNI_TRY(rlni_cuda_check(code, "open the device's primary context"));
  atomic_store_explicit(&contexts[id], *out_context, memory_order_release);
  return RLN_OK;
}

rln_status rlni_cuda_enter(int32_t id, void **out_token) {
  RLNI_TRY(open_driver());
  void *wanted = atomic_load_explicit(&contexts[id], memory_order_acquire), *current;
  if (RLNI_UNLIKELY(!wanted)) RLNI_TRY(retain_context(id, &wanted));
  RLNI_TRY(rlni_cuda_check(rlni_cu.context_current(&current), "read the current context"));
  if (current == wanted) return RLN_OK;
  RLNI_TRY(rlni_cuda_check(rlni_cu.context_push(wanted), "make the device current"));
  *out_token = wanted;
  return RLN_OK;
}

void rlni_cuda_leave(void *token) {
  /* If the body has forked, this may be the child, which must not call the driver. */
  if (RLNI_LOAD(opened_in) == rlni_fork_generation + 1) rlni_cu.context_pop(&token);
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *out_count) {
  (void)size;
  *(unsigned long long *)out_count = info->dlpi_adds;
  return 1;
}

/* Finds cuCtxGetDevice in a driver that someone else has loaded. Asking the loader for a library
 * that is absent searches the disk, so we ask only after something new has been loaded. */
static void *foreign_device_query(void) {
  static void *_Atomic found;
  static _Atomic unsigned long long loads_searched;
  unsigned long long loads = 0;
  if (found) return found;
  dl_iterate_phdr(read_load_count, &loads);
  if (loads == loads_searched) return found;
  void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
  if (library) found = dlsym(library, "cuCtxGetDevice");
  loads_searched = loads;
  return found;
}

/* One driver call tells both the device and that it is open, if its context is one that we hold. */
static bool find_current_context(int32_t *out_id) {
  void *current;
  if (rlni_cu.context_current(&current) || !current) return false;
  for (*out_id = 0; *out_id < device_count && *out_id <= RLN_MAX_DEVICE_ID; ++*out_id) {
    if (RLNI_LOAD(contexts[*out_id]) == current) return true;
  }
  return false;
}

bool rlni_cuda_ambient_device(int32_t *out_id, bool *out_is_open) {
  const uint32_t opener = atomic_load_explicit(&opened_in, memory_order_acquire);
  int (*query)(int *) = NULL, device;
  if (!opener) {
    *(void **)&query = foreign_device_query();
  } else if (opener == rlni_fork_generation + 1) {
    if (RLNI_LIKELY(*out_is_open = find_current_context(out_id))) return true;
    query = rlni_cu.context_device;
  }
  if (!query || query(&device)) return false;
  *out_id = device;
  return true;
}

/* Callers need the exchange and have no way to report a failure, so it is tried twice. */
static bool exchange_mode(int *mode) {
  int code = rlni_cu.exchange_mode(mode);
  if (code) code = rlni_cu.exchange_mode(mode);
  return !code;
}

rlni_cuda_relaxed rlni_cuda_relaxed_begin(bool waits) {
  rlni_cuda_relaxed relaxed = {.mode = RLNI_CU_STREAM_CAPTURE_MODE_RELAXED};
  relaxed.exchanged = exchange_mode(&relaxed.mode);
  if (waits) relaxed.token = rlni_blocking_begin(true);
  return relaxed;
}

int rlni_cuda_relaxed_end(rlni_cuda_relaxed relaxed, int code) {
  rlni_blocking_end(relaxed.token);
  if (relaxed.exchanged) exchange_mode(&relaxed.mode);
  return code;
}
