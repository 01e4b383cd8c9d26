#include "fixture.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static const char PTX[] =
    ".version 7.0\n"
    ".target sm_52\n"
    ".address_size 64\n"
    ".visible .entry axpy(.param .f32 a, .param .u64 x, .param .u64 y) {\n"
    "  .reg .u64 %x, %y;\n"
    "  .reg .f32 %a, %term;\n"
    "  ld.param.f32 %a, [a];\n"
    "  ld.param.u64 %x, [x];\n"
    "  ld.param.u64 %y, [y];\n"
    "  ld.f32 %term, [%x];\n"
    "  mul.f32 %term, %term, %a;\n"
    "  red.add.f32 [%y], %term;\n"
    "  ret;\n"
    "}\n";

static void axpy_twin(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)block;
  **(float **)params[2] += (float)grid[0] * *(float *)params[0] * **(float **)params[1];
}

void register_twin(const char *name, twin_function twin, int count, const size_t *sizes) {
  __typeof__(register_twin) *add = dlsym(RTLD_DEFAULT, "standin_register_kernel");
  if (add) add(name, twin, count, sizes);
}

static CUfunction functions[2];

CUcontext use_device(int id) {
  CUcontext context;
  CUmodule module;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, id));
  OK(cuCtxSetCurrent(context));
  if (functions[id]) return context;
  register_twin("axpy", axpy_twin, 3, (size_t[]){4, 8, 8});
  OK(cuModuleLoadData(&module, PTX));
  OK(cuModuleGetFunction(&functions[id], module, "axpy"));
  return context;
}

CUstream use_new_stream(void) {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(rln_stream_set_current(CUDA0, stream, NULL));
  return stream;
}

CUdeviceptr new_number(float value) {
  CUdeviceptr number;
  OK(cuMemAlloc(&number, sizeof value));
  OK(cuMemcpyHtoD(number, &value, sizeof value));
#ifdef ANY_DRIVER
  OK(cuStreamSynchronize(NULL)); /* a GPU may still be copying, unseen by a non-blocking stream */
#endif
  return number;
}

float read_number(CUdeviceptr number) {
  float value;
#ifdef ANY_DRIVER
  OK(cuCtxSynchronize());
#else
  standin_finish();
#endif
  OK(cuMemcpyDtoH(&value, number, sizeof value));
  return value;
}

rln_tensor flag_at(CUdeviceptr number) {
  return (rln_tensor){(void *)number, CUDA0, .dtype = {RLN_DTYPE_INT, 32, 1}};
}

axpy new_axpy(void) { return (axpy){1, new_number(1), new_number(0), 1, 0}; }

CUfunction axpy_function(void) {
  CUdevice id = 0;
  return cuCtxGetDevice(&id) ? NULL : functions[id];
}

rln_status status_of(CUresult result) {
  return result ? rln_set_error(RLN_USER_STATUS + result, NULL, "the body's own error") : RLN_OK;
}

rln_status launch_axpy(void *arguments, rln_stream stream) {
  axpy *self = arguments;
  void *values[] = {&self->a, &self->x, &self->y};
  self->host_runs++;
  return status_of(
      cuLaunchKernel(axpy_function(), self->blocks, 1, 1, 1, 1, 1, 0, stream, values, NULL));
}

rln_cache *new_cache(rln_cache_options options) {
  rln_cache *cache;
  options.struct_size = sizeof options;
  OK(rln_cache_create(&options, &cache));
  return cache;
}

rln_status try_run(rln_cache *cache, rln_body body, void *context) {
  const uint64_t key = 0;
  return rln_cache_run(cache, &(rln_call){sizeof(rln_call), 0, CUDA0, 0, &key, 1}, body, context,
                       NULL);
}

uint32_t run_keyed(rln_cache *cache, rln_device device, uint64_t key, rln_body body,
                   void *context) {
  const rln_call call = {sizeof call, 0, device, 0, &key, 1};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  OK(rln_cache_run(cache, &call, body, context, &outcome));
  rln_object_release(outcome.result);
  return outcome.how;
}

uint32_t run(rln_cache *cache, rln_body body, void *context) {
  return run_keyed(cache, CUDA0, 0, body, context);
}

rln_cache *captured(rln_cache_options options, rln_body body, void *context) {
  rln_cache *cache = new_cache(options);
  EXPECT(run(cache, body, context), RLN_RAN_WARM_UP);
  EXPECT(run(cache, body, context), RLN_RAN_CAPTURE);
  return cache;
}

rln_stats stats_of(rln_cache *cache) {
  rln_stats stats = {.struct_size = sizeof stats};
  OK(rln_cache_stats(cache, &stats));
  return stats;
}

void expect_explained(rln_cache *cache, const char *part) {
  char *text;
  OK(rln_cache_explain(cache, &text));
  CONTAINS(text, part);
  free(text);
}

void expect_mismatch(rln_cache *cache, rln_body body, void *context, const char *words) {
  const uint64_t before = stats_of(cache).mismatches;
  EXPECT(run(cache, body, context), RLN_RAN_CHECK);
  EXPECT(run(cache, body, context), RLN_RAN_CHECK);
  EXPECT(stats_of(cache).mismatches, before + 1);
  expect_explained(cache, words);
}

void expect_no_graphs(void) {
  ON_STANDIN(EXPECT(standin_live("graph"), 0));
  ON_STANDIN(EXPECT(standin_live("exec"), 0));
  ON_STANDIN(EXPECT(standin_live("capture"), 0));
}

void on_another_thread(void *(*action)(void *), void *context) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, action, context));
  OK(pthread_join(thread, NULL));
}

_Atomic long allocations, failing_allocation;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);

static bool may_allocate(void) { return ++allocations != failing_allocation; }

/* The linker wants these visible to the stand-in, which never calls them. */
#pragma GCC visibility push(default)
void *__wrap_malloc(size_t size) { return may_allocate() ? __real_malloc(size) : NULL; }

void *__wrap_calloc(size_t count, size_t size) {
  return may_allocate() ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *old, size_t size) {
  return may_allocate() ? __real_realloc(old, size) : NULL;
}
#pragma GCC visibility pop
