/* Makes, checks, launches, describes and destroys a captured graph. See graph/backend.h. */
#ifndef RLNI_BACKENDS_CUDA_GRAPH_H
#define RLNI_BACKENDS_CUDA_GRAPH_H

#include "backends/cuda/driver.h"
#include "graph/backend.h"

typedef struct {
  void *exec, *graph;
  bool adopted;            /* a framework owns `exec` and `graph` */
  rlni_ranges allocations; /* of its allocation nodes */
  pthread_mutex_t reading; /* the driver does not lock a graph */
  /* For updates: the cluster at each depth that has kernels. Empty if no kernel has one. */
  RLNI_VECTOR(uint64_t) clusters;
  bool knows_clusters;
} rlni_cuda_graph;

rln_status rlni_cuda_capture_begin(rln_stream stream, uint32_t mode, bool run,
                                   void **out_recording);
rln_status rlni_cuda_capture_end(rln_stream stream, void *recording, bool keep, rlni_recorded *out);
rln_status rlni_cuda_update(void *exec, void *previous, const char **out_why_not);
rln_status rlni_cuda_adopt(void *graph, void *exec, rlni_recorded *out);
bool rlni_cuda_can_join(void);
RLNI_COLD rln_status rlni_cuda_join(const struct rlni_node *nodes, size_t count, void **out_exec);
rln_status rlni_cuda_default_stream_check_begin(void **out_check);
bool rlni_cuda_default_stream_check_end(void *check);
rln_status rlni_cuda_launch(void *exec, rln_stream stream);
void *rlni_cuda_handle_of(void *exec);
rln_status rlni_cuda_launch_handle(void *handle, rln_stream stream);
void rlni_cuda_destroy(void *exec);
rln_status rlni_cuda_describe(void *exec, const rlni_ranges *temporaries, rlni_trace *trace);

/* The thread's capture mode is relaxed. */
rln_status rlni_cuda_instantiate(rlni_cuda_graph *self);

/* Counts the launches and bytes, and fails for a graph whose replays would be wrong. */
rln_status rlni_cuda_inspect(rlni_cuda_graph *self, rlni_recorded *out);

/* In no particular order. The caller frees the array, on failure too. */
rln_status rlni_cuda_nodes(void *graph, void ***out_nodes, size_t *out_count);

RLNI_INLINE rln_status rlni_cuda_read(int code) { return rlni_cuda_check(code, "read a graph"); }

RLNI_INLINE uint64_t rlni_cuda_pack_sizes(const unsigned sizes[3]) {
  return sizes[0] | (uint64_t)sizes[1] << 32 | (uint64_t)sizes[2] << 48;
}

RLNI_INLINE uint64_t rlni_cuda_side_address(const rlni_cu_side_3d *side) {
  return side->type == RLNI_CU_MEMORYTYPE_HOST ? (uintptr_t)side->host : side->device;
}

#endif
