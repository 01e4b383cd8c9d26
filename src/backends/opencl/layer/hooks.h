/* What the parts of the layer share. */
#ifndef RLNI_LAYER_HOOKS_H
#define RLNI_LAYER_HOOKS_H

#include "backends/opencl/layer.h"
#include "base/compiler.h"

extern RLNI_HIDDEN rlni_cl_slot layer_below[RLNI_CL_SLOTS];
extern RLNI_HIDDEN const rlni_cl_observer *_Atomic layer_observer;

#define BELOW(name) RLNI_CL_CALL(layer_below, name)

/* Puts hook_<name> in `table`, if it has the call's type. */
#define HOOK(table, name) \
  ((table)[RLNI_SLOT_##name] = (rlni_cl_slot)(rlni_##name##_fn){hook_##name})

/* For passing a parenthesized list on. */
#define SPREAD(...) __VA_ARGS__

/* The observer, if it wants to hear of this thread's calls now. */
RLNI_INLINE const rlni_cl_observer *layer_watcher(void) {
  const rlni_cl_observer *observer = atomic_load_explicit(&layer_observer, memory_order_acquire);
  return observer && observer->watches() ? observer : NULL;
}

/* The effect of a call in which the host waits for the device or exchanges data with it, and that
 * of any other. */
#define ON_HOST(text) ((rlni_cl_effect){RLN_REASON_HOST_WAIT, text})
#define UNSUPPORTED(text) ((rlni_cl_effect){RLN_REASON_UNSUPPORTED, text})

/* Reports a call that cannot be recorded, and tells whether to make it. */
RLNI_INLINE bool layer_allows(cl_command_queue queue, const char *call, rlni_cl_effect effect) {
  const rlni_cl_observer *watcher = layer_watcher();
  return !watcher || watcher->unrecordable(queue, call, effect);
}

/* From now on, no capture can be trusted. `why` is static text. */
void layer_go_blind(const char *why);

void layer_hook_objects(rlni_cl_slot *table);
void layer_hook_enqueues(rlni_cl_slot *table);
void layer_hook_extensions(rlni_cl_slot *table);

void layer_follow_memory(cl_mem memory);
rlni_cl_kernel_state *layer_kernel_state(cl_kernel kernel);

#endif
