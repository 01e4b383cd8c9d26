/* The graph builtins of TVM's Relax VM, with or without TVM. The registry always has these two:
 *
 *   vm.builtin.cuda_graph.run_or_capture(vm, func, args, index[, shape])
 *   vm.builtin.cuda_graph.get_cached_alloc(vm, func, index)
 *
 * `vm` is the opaque pointer that TVM's VM passes, or a context from rln_tvm_context. Any thread
 * may call the functions here. */
#ifndef RELAUNCH_TVM_H
#define RELAUNCH_TVM_H

#include "relaunch/cache.h"
#include "relaunch/ffi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The cache as an object, to pass as `vm`. It is borrowed; a reference to it keeps the cache alive
 * past rln_cache_destroy. Legal during capture. */
RLN_API rln_object *rln_tvm_context(rln_cache *cache);

/* Has the effect of calling `func` with `args`. The function is identified by `index`, and not by
 * `func`. The key also has `shape` and each argument. A tensor is keyed by its address and layout;
 * a scalar, string, shape or array by its value; and any other object by its identity.
 *
 * The first call of a key is a precapture. Every call gives the objects that the capture returned,
 * which then hold this call's values. The device is that of the tensors, or else of the current
 * CUDA context, or else the CPU. Keeps no tensor argument unless `func` returns it. The caller owns
 * `*out_result`; NULL discards it. Legal during capture. */
RLN_API rln_status rln_cache_run_or_capture(rln_cache *cache, rln_object *func,
                                            const rln_value *args, size_t count, int64_t index,
                                            const int64_t *shape, size_t ndim,
                                            rln_value *out_result);

/* Calls `func()` once for each index and device (the current CUDA context's, else the CPU), and
 * keeps its result until the cache ends. The caller owns `*out_result`. Legal during capture. */
RLN_API rln_status rln_cache_get_cached_alloc(rln_cache *cache, rln_object *func, int64_t index,
                                              rln_value *out_result);

/* Puts the two builtins in TVM's registry, for the VMs that are made from now on. Load TVM's
 * runtime libraries first. Each VM gets a cache of its own with `options`, or with the defaults if
 * that is NULL. Here a `max_graphs` of 0 means 8,192, and names are ignored. A second call only
 * changes the options.
 *
 * A cache ends with its VM. If the VM ends during a capture, the cache ends at a later call of a
 * builtin or of rln_tvm_cache. TVM's registry has no lock, so no other thread may be making a VM.
 * Legal during capture. */
RLN_API rln_status rln_tvm_install(const rln_cache_options *options);

/* Puts back the builtins that were there before. The rules for threads and captures are those of
 * rln_tvm_install. A VM that was made meanwhile keeps ours. */
RLN_API rln_status rln_tvm_uninstall(void);

/* Lets a VM's CPU kernels be recorded, by taking its instrument hook; without this they run
 * eagerly. `vm_module` is the module object that "vm_load_executable" returned, and is not kept.
 * Not while that VM runs. Legal during capture. */
RLN_API rln_status rln_tvm_route_kernels(rln_object *vm_module);

/* Gives the cache of a VM, for its statistics and its seal, or RLN_NOT_FOUND until the VM has
 * called a builtin of ours. Clearing this cache need not wait for CUDA replays, since the driver
 * lets them finish. Give it up with rln_cache_destroy. Legal during capture. */
RLN_API rln_status rln_tvm_cache(rln_object *vm_module, rln_cache **out_cache);

#ifdef __cplusplus
}
#endif
#endif
