/* The CPU back end. NULL runs work in the caller; any other stream is a queue on a worker. */
#ifndef RLNI_BACKENDS_CPU_CPU_H
#define RLNI_BACKENDS_CPU_CPU_H

#include "graph/backend.h"

extern RLNI_HIDDEN const rlni_backend rlni_cpu_backend;

rln_status rlni_cpu_stream_create(int32_t id, rln_stream *out_stream);
rln_status rlni_cpu_stream_destroy(rln_stream stream);
rln_status rlni_cpu_stream_synchronize(rln_stream stream);
rln_status rlni_cpu_enqueue(rln_stream stream, const rlni_host_launch *launch);

/* Releases what the finished work of every stream still holds. */
void rlni_cpu_collect(void);

rln_status rlni_cpu_event_create(int32_t id, rln_event *out_event);
rln_status rlni_cpu_event_destroy(rln_event event);
rln_status rlni_cpu_event_record(rln_event event, rln_stream stream);
rln_status rlni_cpu_event_wait(rln_stream stream, rln_event event);
rln_status rlni_cpu_event_query(rln_event event, bool *out_done);
rln_status rlni_cpu_event_synchronize(rln_event event, bool for_user);

rln_status rlni_cpu_capture_begin(rln_stream stream, uint32_t mode, bool run, void **out_recording);
rln_status rlni_cpu_capture_end(rln_stream stream, void *recording, bool keep, rlni_recorded *out);
rln_status rlni_cpu_record(void *recording, const rlni_host_launch *launch, char **out_args);
rln_status rlni_cpu_run(rln_stream stream, const rlni_host_launch *launch);
rln_status rlni_cpu_replay(void *exec, rln_stream stream);

#endif
