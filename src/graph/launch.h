/* Host functions, copies and fills: each is run, recorded, or both. */
#ifndef RLNI_GRAPH_LAUNCH_H
#define RLNI_GRAPH_LAUNCH_H

#include "graph/capture.h"

/* In these three, `action` is what rlni_capture_admit said, or RLNI_RUN outside a capture. */

/* `recorded` is the same function as `launch`, but may hold fewer objects alive. */
rln_status rlni_host_submit(unsigned action, rln_stream stream, const rlni_host_launch *launch,
                            const rlni_host_launch *recorded);
rln_status rlni_submit_copy(unsigned action, rln_device device, rln_stream stream,
                            const rlni_copy *copy);
rln_status rlni_submit_fill(unsigned action, rln_device device, rln_stream stream,
                            const rlni_fill *fill);

#endif
