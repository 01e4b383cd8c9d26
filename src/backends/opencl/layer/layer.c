/* The layer's entry points: some for the loader, and one table for the library. */
#include <dlfcn.h>
#include <sched.h>
#include <string.h>

#include "handles.h"

rlni_cl_slot layer_below[RLNI_CL_SLOTS];
const rlni_cl_observer *_Atomic layer_observer;

enum { FRESH, STARTING, READY };
static rlni_cl_slot hooks[RLNI_CL_SLOTS]; /* the loader fills the gaps from below */
static _Atomic int phase;
static const char *_Atomic blind_because;
static _Thread_local unsigned probe_count;

void layer_go_blind(const char *why) { blind_because = why; }

static cl_int hook_clFlush(cl_command_queue queue) {
  if (RLNI_UNLIKELY(!queue)) probe_count++;
  return BELOW(clFlush)(queue);
}

RLNI_SHARED cl_int clGetLayerInfo(cl_uint question, size_t capacity, void *out, size_t *out_size) {
  static const cl_uint version = RLNI_CL_LAYER_API_VERSION_100;
  static const char name[] = "relaunch";
  const bool wants_name = question == RLNI_CL_LAYER_NAME;
  const size_t size = wants_name ? sizeof name : sizeof version;
  if ((!wants_name && question != RLNI_CL_LAYER_API_VERSION) || (out && capacity < size)) {
    return RLNI_CL_INVALID_VALUE;
  }
  if (out) memcpy(out, wants_name ? (const void *)name : &version, size);
  if (out_size) *out_size = size;
  return RLNI_CL_SUCCESS;
}

static void start(const rlni_cl_slot *target) {
  memcpy((void *)layer_below, (const void *)target, sizeof layer_below);
  /* Other loaders will call into this loader, so it must stay loaded after a dlclose. */
  Dl_info loader;
  if (dladdr((const void *)BELOW(clFlush), &loader)) {
    (void)dlopen(loader.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
  HOOK(hooks, clFlush);
  layer_hook_objects(hooks);
  layer_hook_enqueues(hooks);
  layer_hook_extensions(hooks);
}

/* A process may have several loaders (PyOpenCL's wheel brings its own), and each calls this. A hook
 * cannot tell which loader called it. It does not need to, since any loader finds the driver from
 * the object. */
RLNI_SHARED cl_int clInitLayer(cl_uint count, const rlni_cl_slot *target, cl_uint *out_count,
                               const rlni_cl_slot **out_table) {
  if (count < RLNI_CL_SLOTS || !target || !out_count || !out_table) return RLNI_CL_INVALID_VALUE;
  int expected = FRESH;
  if (atomic_compare_exchange_strong(&phase, &expected, STARTING)) {
    start(target);
    phase = READY;
  }
  while (phase != READY) sched_yield();
  *out_count = RLNI_CL_SLOTS;
  *out_table = hooks;
  return RLNI_CL_SUCCESS;
}

/* Newer loaders, such as the one in PyOpenCL's wheel, take only a layer that has these two. */
RLNI_SHARED cl_int clInitLayerWithProperties(cl_uint count, const rlni_cl_slot *target,
                                             cl_uint *out_count, const rlni_cl_slot **out_table,
                                             const cl_ulong *properties) {
  (void)properties;
  return clInitLayer(count, target, out_count, out_table);
}

/* Nothing is freed: another loader, and the driver's callbacks, may still come here. */
RLNI_SHARED cl_int clDeinitLayer(void) {
  layer_go_blind("an OpenCL loader has shut down");
  return RLNI_CL_SUCCESS;
}

static const rlni_cl_slot *below(void) { return phase == READY ? layer_below : NULL; }
static unsigned probes(void) { return probe_count; }
static const char *blindness(void) { return blind_because; }

static bool observe(const rlni_cl_observer *observer) {
  const rlni_cl_observer *present = NULL;
  return atomic_compare_exchange_strong(&layer_observer, &present, observer) || present == observer;
}

static rlni_cl_handle classify(const void *word) {
  const layer_entry *entry = layer_find(word);
  return entry ? RLNI_LOAD(entry->kind) : RLNI_CL_NO_HANDLE;
}

static const rlni_cl_kernel_state *kernel_state(cl_kernel kernel) {
  return layer_kernel_state(kernel);
}

RLNI_SHARED const rlni_cl_layer rlni_opencl_layer = {
    .version = RLNI_CL_LAYER_VERSION,
    .below = below,
    .probes = probes,
    .observe = observe,
    .blindness = blindness,
    .follow_memory = layer_follow_memory,
    .classify = classify,
    .kernel_state = kernel_state,
};
