#include "tvm/region.h"

#include "cache/hit.h"
#include "ffi/function.h"
#include "ffi/registry.h"
#include "relaunch/tvm.h"
#include "tvm/libraries.h"
#include "tvm/result.h"
#include "tvm/route.h"

enum { INLINE_WORDS = 1024 };

typedef struct {
  const rlni_region *region;
  rln_call key;
  rln_outcome outcome;   /* while a precapture records, its result is the warm-up's */
  rln_object *delivered; /* the graph's result */
  rlni_vm_calls *calls;  /* for a VM on the CPU */
  bool warmed_up;        /* in this very call */
} run;

static rln_status invoke(const rlni_region *region, rln_value *out_result) {
  const rlni_inputs *inputs = &region->inputs;
  if (region->func->type_index == RLN_TYPE_FUNCTION) {
    return rln_function_call(region->func, inputs->args, (int32_t)inputs->count, out_result);
  }
  rln_value *args = malloc((inputs->count + 2) * sizeof *args);
  if (!args) return rlni_out_of_memory();
  args[0] = (rln_value){.type_index = RLN_TYPE_POINTER, .as.pointer = region->vm};
  args[1] = rlni_object_value(region->func);
  if (inputs->count) memcpy(args + 2, inputs->args, inputs->count * sizeof *args);
  const rln_status status =
      rlni_call_global("vm.builtin.invoke_closure", args, (int32_t)inputs->count + 2, out_result);
  free(args);
  return status;
}

static rln_status invoke_for_object(void *region, rln_object **out_object) {
  rln_value result;
  RLNI_TRY(invoke(region, &result));
  return rlni_result_box(result, out_object);
}

static bool refuse_for_calls(const run *self, rlni_capture *capture) {
  const char *obstacle = self->calls ? rlni_vm_calls_obstacle(self->calls) : NULL;
  if (obstacle) rlni_refuse(capture, RLN_REASON_HOST_CODE, "%s", obstacle);
  return obstacle != NULL;
}

static void check_run(const run *self, rlni_capture *capture, rln_object *result) {
  refuse_for_calls(self, capture);
  /* If a function of host code alone is refused now, it is not run a second time. */
  if (capture->mode == RLNI_RUN && rlni_is_host(capture->device) && !capture->launches) {
    rlni_refuse(capture, RLN_REASON_NOTHING_LAUNCHED,
                "the function launched nothing on the CPU, and host code is not replayed");
  }
  rlni_result_check(capture, result);
  if (self->warmed_up && !rlni_results_match(self->outcome.result, result)) {
    rlni_refuse(capture, RLN_REASON_RESULT,
                "the function returned tensors of other shapes than in its warm-up");
  }
}

static void drop_weak(void *object) { rlni_object_release_weak(object); }

/* The memory that a VM's graph uses is the VM's, which frees it as it would after any kernel. So
 * unless the graph holds something of its own, nothing has to wait for its replays. */
static bool holds_no_memory(const rlni_graph *graph) {
  for (size_t i = 0; i < graph->footprint.holds.count; i++) {
    if (graph->footprint.holds.items[i].drop != drop_weak) return false;
  }
  return true;
}

static rln_status body(void *context, rln_stream stream) {
  (void)stream;
  run *self = context;
  rlni_capture *capture = self->outcome.how == RLN_RAN_NESTED ? NULL : rlni_thread.capture;
  /* A kernel that is not routed would run a second time, where it should only be recorded. */
  if (capture && self->warmed_up && refuse_for_calls(self, capture)) return RLN_OK;
  rln_object *result;
  rlni_vm_calls *outer = rlni_route_exchange(self->calls);
  rln_status status = invoke_for_object((void *)self->region, &result);
  rlni_route_exchange(outer);
  /* The runtime keeps the error of a call that the capture forbade, and would blame it on the
   * thread's next launch. */
  if (status != RLN_OK && capture && (capture->mode & RLNI_RECORD) &&
      rlni_device_has(capture->device, RLNI_DEVICE_HAS_CUDA_STREAMS)) {
    rlni_cuda_runtimes_clear_error();
  }
  RLNI_TRY(status);
  if (capture) check_run(self, capture, result);
  if (capture && self->region->vm && capture->backend->orders_own_launches) {
    capture->graph->needs_no_event = holds_no_memory(capture->graph);
  }
  self->warmed_up = !rlni_recording();
  status = rln_capture_set_result(result);
  rln_object_release(result);
  return status;
}

/* While the graph lives, no other object may get the address of one that is in its key. */
static rln_status prepare(void *context, rlni_capture *capture) {
  const rln_call *key = &((const run *)context)->key;
  for (rlni_reader reader = rlni_reader_of(key->words, key->word_count);
       rlni_reader_next(&reader);) {
    if (reader.kind != RLNI_IDENTITY) continue;
    rln_object *object = (rln_object *)(uintptr_t)rlni_reader_scalar(&reader);
    if (RLNI_PUSH(capture->graph->footprint.holds, (rlni_hold){object, drop_weak})) {
      rlni_object_retain_weak(object);
    } else {
      rlni_refuse_for_error(capture);
    }
  }
  return RLN_OK;
}

RLNI_INLINE rln_status deliver(void *context, rln_object *result, uint32_t how, rln_stream stream) {
  (void)stream;
  run *self = context;
  if (RLNI_UNLIKELY(how == RLNI_RAN_PRECAPTURE))
    RLNI_TRY(rlni_result_copy(result, self->outcome.result));
  if (result) rln_object_retain(self->delivered = result);
  return RLN_OK;
}

/* The route hook tells exactly what a VM's function does. Any other function has to be watched. */
static const rlni_hooks FOR_VM = {.prepare = prepare, .deliver = deliver};
static const rlni_hooks FOR_CONTEXT = {.watches = true, .prepare = prepare, .deliver = deliver};

RLNI_INLINE rlni_request request_of(run *self, const rlni_hooks *hooks, unsigned flags) {
  const rlni_region *region = self->region;
  return (rlni_request){region->cache,
                        &self->key,
                        RLNI_PRECAPTURE_IF_NEW | flags,
                        hooks,
                        body,
                        self,
                        &self->outcome,
                        NULL,
                        region->last_hit,
                        0};
}

static rln_status serve(run *self, const rlni_refusal *refusal) {
  rlni_request request = request_of(self, self->region->vm ? &FOR_VM : &FOR_CONTEXT, 0);
  request.refusal = refusal;
  return rlni_cache_serve(&request);
}

static rln_status serve_routed(void *context, rln_stream stream) {
  (void)stream;
  run *self = context;
  rlni_vm_calls calls;
  calls.saw_kernel = false;
  calls.shape_heap = NULL;
  calls.obstacle[0] = '\0';
  self->calls = rlni_thread.capture ? NULL : &calls;
  if (rlni_thread.capture) {
    rlni_refuse(rlni_thread.capture, RLN_REASON_HOST_CODE,
                "the function runs a TVM VM on the CPU, which is host code");
  }
  const rln_status status = serve(self, NULL);
  self->calls = NULL;
  return status;
}

RLNI_COLD static rln_status serve_across_devices(run *self, const rlni_input_devices *devices) {
  rlni_refusal refusal;
  rlni_refusal_set(&refusal, RLN_REASON_OUTSIDE_CAPTURE,
                   "the arguments are on both %s and %s, and a graph has one device",
                   rlni_device_format(devices->device).text,
                   rlni_device_format(devices->other).text);
  return serve(self, &refusal);
}

RLNI_INLINE rln_status serve_on_device(run *self, const rlni_call *call,
                                       const rlni_input_devices *devices) {
  bool is_open = false;
  const rln_device device =
      devices->device.type ? devices->device : rlni_ambient_open_device(&is_open);
  self->key = rlni_call_key(call, device, (uint64_t)self->region->index, RLN_CALL_OWN_STREAM);
  if (RLNI_UNLIKELY(devices->other.type)) return serve_across_devices(self, devices);
  if (!self->region->vm) return serve(self, NULL);
  if (RLNI_LIKELY(!rlni_is_host(device))) {
    const rlni_request request = request_of(self, &FOR_VM, is_open ? RLNI_DEVICE_IS_OPEN : 0);
    return rlni_serve(&request);
  }
  /* The VM's other kernels run in this thread whatever the stream, so these must too. */
  return rln_stream_current(device) ? rln_with_stream(device, NULL, serve_routed, self)
                                    : serve_routed(self, NULL);
}

rln_status rlni_region_run(const rlni_region *region, rln_value *out_result) {
  uint64_t storage[INLINE_WORDS];
  rlni_call call;
  rlni_call_begin(&call, storage, INLINE_WORDS);
  run self;
  self.region = region;
  self.outcome = (rln_outcome){0};
  self.delivered = NULL;
  self.calls = NULL;
  self.warmed_up = false;
  rlni_input_devices devices = {region->device, {0, 0}};
  rln_status status = rlni_add_inputs(&call, &region->inputs, &devices);
  if (RLNI_LIKELY(status == RLN_OK)) status = serve_on_device(&self, &call, &devices);
  rlni_call_end(&call);
  if (RLNI_LIKELY(status == RLN_OK)) {
    rln_object *result = self.delivered ? self.delivered : self.outcome.result;
    if (result) rlni_result_unbox(result, out_result);
  } else {
    rln_object_release(self.delivered);
  }
  return status;
}

rln_status rlni_region_allocate(const rlni_region *region, rln_value *out_result) {
  /* A VM allocates on the devices that it was made for, whichever is current. */
  const rln_device device = region->vm ? RLNI_CPU : rlni_ambient_device();
  rln_object *result;
  RLNI_TRY(rln_cache_allocation(region->cache, device, (uint64_t)region->index, invoke_for_object,
                                (void *)region, &result));
  rlni_result_unbox(result, out_result);
  return RLN_OK;
}

rln_object *rln_tvm_context(rln_cache *cache) { return (rln_object *)cache; }

static rln_status call_directly(rln_status (*action)(const rlni_region *, rln_value *),
                                const rlni_region *region, rln_value *out_result) {
  rln_value unwanted, *result = out_result ? out_result : &unwanted;
  *result = (rln_value){0};
  const rlni_inputs *inputs = &region->inputs;
  const char *missing = !region->cache                   ? "the cache"
                        : inputs->count && !inputs->args ? "args"
                        : inputs->ndim && !inputs->shape ? "shape"
                                                         : NULL;
  if (missing) return rlni_fail(RLN_INVALID_ARGUMENT, "%s is NULL", missing);
  RLNI_TRY(rlni_function_check(region->func, "func"));
  RLNI_TRY(action(region, result));
  if (!out_result) rln_value_release(&unwanted);
  return RLN_OK;
}

rln_status rln_cache_run_or_capture(rln_cache *cache, rln_object *func, const rln_value *args,
                                    size_t count, int64_t index, const int64_t *shape, size_t ndim,
                                    rln_value *out_result) {
  const rlni_region region = {
      .cache = cache, .func = func, .index = index, .inputs = {args, count, shape, ndim}};
  return call_directly(rlni_region_run, &region, out_result);
}

rln_status rln_cache_get_cached_alloc(rln_cache *cache, rln_object *func, int64_t index,
                                      rln_value *out_result) {
  const rlni_region region = {.cache = cache, .func = func, .index = index};
  return call_directly(rlni_region_allocate, &region, out_result);
}
