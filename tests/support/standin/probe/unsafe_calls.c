/* Guesses about which calls a capture's mode forbids: NVIDIA gives no list. */
#include "probe/probe.h"

static CUdeviceptr device_memory;
static void *pinned_memory;
static CUgraph graph;
static CUgraphExec exec;

static void make_objects(void) {
  MUST(cuMemAlloc(&device_memory, 4));
  MUST(cuMemAllocHost(&pinned_memory, 4));
  begin_capture();
  exec = instantiate(graph = end_capture());
  MUST(cuEventRecord(scene.event, scene.side));
  MUST(cuCtxSynchronize());
}

/* Makes the call inside a thread-local capture, as it is and then with the thread relaxed. */
static void try_in_both_modes(const char *label, CUresult (*call)(void)) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  make_objects();
  begin_capture();
  note(label, call());
  note_end();
  make_objects();
  begin_capture();
  MUST(cuThreadExchangeStreamCaptureMode(&mode));
  note("relaxed", call());
  MUST(cuThreadExchangeStreamCaptureMode(&mode));
  note_end();
}

#define UNSAFE(label) label "=900 end=901 relaxed=0 end=0"

static CUresult allocate_device(void) { return cu.cuMemAlloc(&device_memory, 4); }
static CUresult free_device(void) { return cu.cuMemFree(device_memory); }
static CUresult allocate_pinned(void) { return cu.cuMemAllocHost(&pinned_memory, 4); }
static CUresult free_pinned(void) { return cu.cuMemFreeHost(pinned_memory); }
static CUresult allocate_async(void) { return cu.cuMemAllocAsync(&device_memory, 4, scene.side); }
static CUresult synchronize_stream(void) { return cu.cuStreamSynchronize(scene.side); }
static CUresult query_stream(void) { return cu.cuStreamQuery(scene.side); }
static CUresult synchronize_event(void) { return cu.cuEventSynchronize(scene.event); }
static CUresult query_event(void) { return cu.cuEventQuery(scene.event); }
static CUresult destroy_graph(void) { return cu.cuGraphDestroy(graph); }
static CUresult destroy_exec(void) { return cu.cuGraphExecDestroy(exec); }
static CUresult instantiate_graph(void) { return cu.cuGraphInstantiateWithFlags(&exec, graph, 0); }

static CUresult update_exec(void) {
  return cu.cuGraphExecUpdate(exec, graph, &(CUgraphExecUpdateResultInfo){0});
}

static void allocation(void) {
  try_in_both_modes("alloc", allocate_device);
  try_in_both_modes("free", free_device);
  try_in_both_modes("alloc_host", allocate_pinned);
  try_in_both_modes("free_host", free_pinned);
}

static void async_allocation(void) { try_in_both_modes("alloc", allocate_async); }

static void stream_wait(void) {
  try_in_both_modes("synchronize", synchronize_stream);
  try_in_both_modes("query", query_stream);
}

static void event_wait(void) {
  try_in_both_modes("synchronize", synchronize_event);
  try_in_both_modes("query", query_event);
}

static void graph_destruction(void) { try_in_both_modes("destroy", destroy_graph); }
static void exec_destruction(void) { try_in_both_modes("destroy", destroy_exec); }
static void instantiation(void) { try_in_both_modes("instantiate", instantiate_graph); }
static void update(void) { try_in_both_modes("update", update_exec); }

static void note_allocation(void) { note("alloc", allocate_device()); }

static void invalidation_by_another_thread(void) {
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  on_another_thread(note_allocation);
  note_end();
}

static void safe_calls(void) {
  CUstream stream;
  CUevent event;
  CUmodule module;
  size_t available, total;
  int ordinal;
  begin_capture();
  note("info", cu.cuMemGetInfo(&available, &total));
  note("pointer",
       cu.cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, scene.counter));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  note("stream", cu.cuStreamDestroy(stream));
  MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  note("event", cu.cuEventDestroy(event));
  note_status("status", scene.stream);
  MUST(cuModuleLoadData(&module, add_ptx));
  note("module", cu.cuModuleUnload(module));
  note_end();
}

const struct probe unsafe_call_probes[] = {
    {"unsafe-allocation",
     UNSAFE("alloc") " " UNSAFE("free") " " UNSAFE("alloc_host") " " UNSAFE("free_host"),
     allocation},
    {"unsafe-async-allocation", UNSAFE("alloc"), async_allocation},
    {"unsafe-stream-wait", UNSAFE("synchronize") " " UNSAFE("query"), stream_wait},
    {"unsafe-event-wait", UNSAFE("synchronize") " " UNSAFE("query"), event_wait},
    {"unsafe-graph-destroy", UNSAFE("destroy"), graph_destruction},
    {"unsafe-exec-destroy", UNSAFE("destroy"), exec_destruction},
    {"unsafe-instantiate", UNSAFE("instantiate"), instantiation},
    {"unsafe-update", UNSAFE("update"), update},
    {"unsafe-invalidates", "alloc=900 end=901", invalidation_by_another_thread},
    {"safe-calls", "info=0 pointer=0 stream=0 event=0 status=1 module=0 end=0", safe_calls},
    {0},
};
