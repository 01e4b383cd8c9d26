#include "cache/check.h"

/* Even the small parameters of a framework's kernels hold bytes that are never set, as an empty
 * functor does. Its operations are in the other trace, and have been compared there. */
static void skip_frameworks_kernels(const rlni_recorder *recorder, rlni_trace *trace) {
  for (size_t i = 0; recorder && i < trace->launches.count; i++) {
    if (recorder->owns_kernel(rlni_trace_name(trace, i).text)) trace->launches.items[i].count = 0;
  }
}

bool rlni_graphs_differ(const rlni_graph *cached, const rlni_capture *fresh, char *out_text,
                        size_t capacity) {
  const rlni_graph *now = fresh->graph;
  if (rlni_trace_differs(&cached->footprint.trace, &now->footprint.trace, true, out_text,
                         capacity)) {
    return true;
  }
  if (!now->backend->describe) return false;
  rlni_trace scratch[2] = {0};
  const rlni_trace *before, *after;
  const bool read = rlni_graph_describe(cached, &scratch[0], &before) == RLN_OK &&
                    rlni_graph_describe(now, &scratch[1], &after) == RLN_OK;
  if (!read) rlni_log(RLN_LOG_WARNING, "check mode compared nothing: %s", rln_last_error());
  skip_frameworks_kernels(fresh->recorder, &scratch[0]);
  skip_frameworks_kernels(fresh->recorder, &scratch[1]);
  /* The libraries under a framework pass structs whose padding is never set. */
  const bool differs = read && rlni_trace_differs(before, after, !now->adopted, out_text, capacity);
  rlni_trace_clear(&scratch[0]);
  rlni_trace_clear(&scratch[1]);
  return differs;
}
