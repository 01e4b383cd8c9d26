/* Controls of the CUDA stand-in, exported by its libcuda.so.1. Any thread may call them.
 *
 * A "base name" is a driver call without its suffixes: "cuMemAlloc", not "cuMemAlloc_v2".
 * An unknown name or kind aborts, since a typo would otherwise make a test pass. */
#ifndef STANDIN_H_
#define STANDIN_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Runs a whole grid on the host. `params[i]` points to the i-th argument. */
typedef void (*standin_kernel_fn)(const unsigned grid[3], const unsigned block[3], void **params);

/* Gives the kernel `name` a host twin, in every module, loaded or not. The last one wins. */
void standin_register_kernel(const char *name, standin_kernel_fn fn, int param_count,
                             const size_t *param_sizes);

/* The same, for each kernel whose mangled name `matches`, which must not call the stand-in. */
void standin_register_matching_kernels(int (*matches)(const char *name), standin_kernel_fn fn,
                                       int param_count, const size_t *param_sizes);

/* For a twin: the number of blocks in each cluster of the launch that it runs. */
unsigned standin_cluster_size(void);

/* For a twin: does what cudaGraphSetConditional does in device code. */
void standin_set_conditional(unsigned long long handle, unsigned value);

/* Makes the `nth` next use (from 1) of `call`, or of any call if NULL, return `code`. The failed
 * call has no effect, unless it is one that gives something back (destroy, free, release, pop, end
 * of capture): that still happens, so that the live counts blame only what was never given back. */
void standin_fail(const char *call, long nth, int code);
void standin_fail_reset(void);
/* The number of failures injected since the last standin_fail or standin_fail_reset. */
int standin_fail_fired(void);

/* The running total of uses of `call`, or of all calls if NULL. */
long standin_calls(const char *call);
/* Live objects of a kind: "stream", "event", "graph", "exec", "memory", "capture"; NULL for all. */
long standin_live(const char *kind);

/* Kernels that have run. Work runs only when something waits for it. */
long standin_kernels_run(void);
/* Runs all queued work, without being a driver call: it is legal during a capture. */
void standin_finish(void);

/* While set, cuGraphLaunch is counted and succeeds, and does nothing: for timing its callers. */
void standin_drop_graph_launches(int drop);

/* Clears the trace, then adds a line for each kernel, copy and fill that runs. */
void standin_trace_start(void);
void standin_trace_stop(void);
/* Valid until more work runs or the trace is started again. */
const char *standin_trace(void);

/* Sets the sticky error, as a faulting kernel would. 0 clears it, which no real driver can. */
void standin_set_sticky_error(int code);
int standin_sticky_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* STANDIN_H_ */
