/* Check mode's comparison of a cached graph with a fresh recording of the same call. */
#ifndef RLNI_CACHE_CHECK_H
#define RLNI_CACHE_CHECK_H

#include "graph/capture.h"

/* Whether they differ; if so, it writes the first difference. */
bool rlni_graphs_differ(const rlni_graph *cached, const rlni_capture *fresh, char *out_text,
                        size_t capacity);

#endif
