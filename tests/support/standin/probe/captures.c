/* Guesses about how captures begin, fork, break and end. */
#include "probe/probe.h"

static void begin_legacy(void) {
  note("begin", cu.cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static void begin_twice(void) {
  begin_capture();
  note("begin", cu.cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  note_end();
}

static void end_unmatched(void) {
  CUgraph graph;
  begin_capture();
  fork_side_stream();
  note("side", cu.cuStreamEndCapture(scene.side, &graph));
  note_status("status", scene.stream);
  note_end();
}

static void end_wrong_thread(void) {
  begin_capture();
  on_another_thread(note_end);
  note_status("status", scene.stream);
  note_end();
}

static void end_unjoined(void) {
  begin_capture();
  fork_side_stream();
  require(launch_add(scene.side, 1), "a forked launch");
  note_end();
  note_status("origin", scene.stream);
  note_status("side", scene.side);
}

static void idle_fork(void) {
  begin_capture();
  fork_side_stream();
  note_end();
}

static void destroy_origin(void) {
  begin_capture();
  fork_side_stream();
  note("destroy", cu.cuStreamDestroy(scene.stream));
  note_status("side", scene.side);
  note("synchronize", cu.cuCtxSynchronize());
}

static void wait_on_capturing(void) {
  begin_capture();
  note("synchronize", cu.cuStreamSynchronize(scene.stream));
  note_end();
  begin_capture();
  note("query", cu.cuStreamQuery(scene.stream));
  note_end();
}

static void synchronize_context_relaxed(void) {
  MUST(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
  note("synchronize", cu.cuCtxSynchronize());
}

static void context_wait(void) {
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  on_another_thread(synchronize_context_relaxed);
  note_end();
}

static void describe_capturing(void) {
  CUcontext context;
  unsigned long long id;
  unsigned flags;
  begin_capture();
  note("context", cu.cuStreamGetCtx(scene.stream, &context));
  note("id", cu.cuStreamGetId(scene.stream, &id));
  note("flags", cu.cuStreamGetFlags(scene.stream, &flags));
  note_end();
}

static void legacy_use(void) {
  MUST(cuStreamCreate(&scene.stream, CU_STREAM_DEFAULT));
  begin_capture();
  note("launch", launch_add(CU_STREAM_LEGACY, 1));
  note_end();
}

static void legacy_escapes(void) {
  unsigned value = 0;
  begin_capture();
  note("launch", launch_add(CU_STREAM_LEGACY, 5));
  note("copy", cu.cuMemcpyDtoH(&value, scene.counter, sizeof value));
  note("value", value);
  note_end();
}

static void legacy_joins(void) {
  begin_capture();
  MUST(cuEventRecord(scene.event, scene.stream));
  note("wait", cu.cuStreamWaitEvent(CU_STREAM_LEGACY, scene.event, 0));
  note_end();
}

static void merge(void) {
  begin_capture();
  MUST(cuEventRecord(scene.event, scene.stream));
  MUST(cuStreamBeginCapture(scene.side, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  note("wait", cu.cuStreamWaitEvent(scene.side, scene.event, 0));
  note_status("recorder", scene.stream);
  note_status("waiter", scene.side);
}

static void isolation(void) {
  require(launch_add(scene.side, 1), "a launch");
  MUST(cuEventRecord(scene.event, scene.side));
  MUST(cuEventSynchronize(scene.event));
  begin_capture();
  note("wait", cu.cuStreamWaitEvent(scene.stream, scene.event, 0));
  note_end();
}

static void query_captured_event(void) {
  begin_capture();
  MUST(cuEventRecord(scene.event, scene.stream));
  note("query", cu.cuEventQuery(scene.event));
  note_end();
}

static void record_in_ended_capture(void) {
  begin_capture();
  MUST(cuEventRecord(scene.event, scene.stream));
  end_capture();
}

static void query_ended_event(void) {
  record_in_ended_capture();
  note("query", cu.cuEventQuery(scene.event));
  note("synchronize", cu.cuEventSynchronize(scene.event));
}

static void wait_ended_event(void) {
  record_in_ended_capture();
  note("wait", cu.cuStreamWaitEvent(scene.side, scene.event, 0));
}

static void external_outside(void) {
  note("record", cu.cuEventRecordWithFlags(scene.event, scene.stream, CU_EVENT_RECORD_EXTERNAL));
  note("wait", cu.cuStreamWaitEvent(scene.stream, scene.event, CU_EVENT_WAIT_EXTERNAL));
}

static void launch_during_capture(CUstream stream) {
  begin_capture();
  CUgraphExec exec = instantiate(end_capture());
  begin_capture();
  note("launch", cu.cuGraphLaunch(exec, stream));
  note_end();
  note("counter", read_counter());
}

static void launch_into_capture(void) { launch_during_capture(scene.stream); }

static void launch_beside_capture(void) { launch_during_capture(scene.side); }

static void free_foreign(void) {
  CUdeviceptr address;
  MUST(cuMemAllocAsync(&address, 4, scene.stream));
  MUST(cuStreamSynchronize(scene.stream));
  begin_capture();
  note("free", cu.cuMemFreeAsync(address, scene.stream));
  note_end();
}

static void pageable_captured(void) {
  static unsigned source = 3;
  begin_capture();
  note("copy", cu.cuMemcpyHtoDAsync(scene.counter, &source, sizeof source, scene.stream));
  CUgraphExec exec = instantiate(end_capture());
  source = 7;
  MUST(cuGraphLaunch(exec, scene.stream));
  note("counter", read_counter());
}

const struct probe capture_probes[] = {
    {"begin-legacy", "begin=900", begin_legacy},
    {"begin-twice", "begin=401 end=0", begin_twice},
    {"end-idle", "end=401", note_end},
    {"end-unmatched", "side=903 status=2 end=901", end_unmatched},
    {"end-wrong-thread", "end=908 status=2 end=901", end_wrong_thread},
    {"end-unjoined", "end=904 origin=0 side=0", end_unjoined},
    {"idle-fork", "end=0", idle_fork},
    {"destroy-origin", "destroy=0 side=0 synchronize=0", destroy_origin},
    {"wait-on-capturing", "synchronize=900 end=901 query=900 end=901", wait_on_capturing},
    {"context-wait", "synchronize=900 end=901", context_wait},
    {"describe-capturing", "context=0 id=0 flags=0 end=0", describe_capturing},
    {"legacy-use", "launch=906 end=901", legacy_use},
    {"legacy-escapes", "launch=0 copy=0 value=5 end=0", legacy_escapes},
    {"legacy-joins", "wait=906 end=901", legacy_joins},
    {"merge", "wait=902 recorder=2 waiter=2", merge},
    {"isolation", "wait=905 end=901", isolation},
    {"query-captured-event", "query=907 end=901", query_captured_event},
    {"query-ended-event", "query=907 synchronize=907", query_ended_event},
    {"wait-ended-event", "wait=1", wait_ended_event},
    {"external-outside", "record=401 wait=401", external_outside},
    {"launch-into-capture", "launch=900 end=901 counter=0", launch_into_capture},
    {"launch-beside-capture", "launch=0 end=0 counter=1", launch_beside_capture},
    {"free-foreign", "free=1 end=0", free_foreign},
    {"pageable-captured", "copy=0 counter=7", pageable_captured},
    {0},
};
