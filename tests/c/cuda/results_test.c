/* Ways in which other graph caches have given wrong results. */
#include <stdlib.h>

#include "fixture.h"
#include "graph/launch.h"

TEST(another_buffer_or_scalar_in_the_key_gives_its_own_result) {
  use_device(0);
  axpy work = new_axpy();
  const CUdeviceptr inputs[] = {new_number(1), new_number(100)};
  rln_cache *cache = new_cache((rln_cache_options){0});
  float expected = 0;
  for (int i = 0; i < 16; i++) {
    work.x = inputs[i % 2];
    work.a = (float)(1 + (i >> 1) % 2);
    const uint64_t key[] = {work.x, (uint64_t)work.a};
    const rln_call call = {sizeof call, 0, CUDA0, 0, key, 2};
    OK(rln_cache_run(cache, &call, launch_axpy, &work, NULL));
    expected += work.a * (i % 2 ? 100.0F : 1.0F);
    EXPECT(read_number(work.y), expected);
  }
  EXPECT(stats_of(cache).replays, 8);
  rln_cache_destroy(cache);
}

/* Leaves 3 in a new buffer. */
static rln_status make_three(axpy work, rln_stream stream, CUdeviceptr *out, rln_object **owner) {
  void *data;
  OK(rln_alloc(CUDA0, sizeof(float), &data, owner));
  OK(rln_fill(CUDA0, stream, data, &(float){2}, sizeof(float), 1));
  *out = work.y = (CUdeviceptr)data;
  return launch_axpy(&work, stream);
}

typedef struct {
  CUdeviceptr address;
  rln_object *owner;
} output;

static void drop_output(void *pointer) {
  rln_object_release(((output *)pointer)->owner);
  free(pointer);
}

static rln_status return_a_new_buffer(void *context, rln_stream stream) {
  output *made = malloc(sizeof *made);
  rln_object *result;
  OK(make_three(*(axpy *)context, stream, &made->address, &made->owner));
  OK(rln_object_create(made, drop_output, &result));
  OK(rln_capture_set_result(result));
  rln_object_release(result);
  return RLN_OK;
}

TEST(an_output_that_the_body_allocates_holds_real_values_on_every_call) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int i = 0; i < 4; i++) {
    const rln_call call = {.struct_size = sizeof call, .device = CUDA0};
    rln_outcome outcome = {.struct_size = sizeof outcome};
    OK(rln_cache_run(cache, &call, return_a_new_buffer, &work, &outcome));
    const output *made = rln_object_data(outcome.result);
    EXPECT(read_number(made->address), 3);
    OK(cuMemsetD32(made->address, 0, 1));
    rln_object_release(outcome.result);
  }
  EXPECT(stats_of(cache).replays, 2);
  rln_cache_destroy(cache);
  ON_STANDIN(EXPECT(standin_live("memory"), 2));
}

static rln_status add_a_temporary(void *context, rln_stream stream) {
  axpy work = *(axpy *)context;
  rln_object *owner;
  OK(make_three(work, stream, &work.x, &owner));
  OK(launch_axpy(&work, stream));
  rln_object_release(owner);
  return RLN_OK;
}

TEST(a_temporary_that_the_body_frees_lives_as_long_as_the_graph) {
  use_device(0);
  use_new_stream();
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){0}, add_a_temporary, &work);
  const CUdeviceptr later = new_number(77);
  EXPECT(run(cache, add_a_temporary, &work), RLN_RAN_REPLAY);
  rln_cache_destroy(cache);
  EXPECT(read_number(work.y), 9);
  EXPECT(read_number(later), 77);
  ON_STANDIN(EXPECT(standin_live("memory"), 3));
}

static rln_object *scratch;
static void *scratch_data;

static void release(void *owner) { rln_object_release(owner); }

static rln_status add_through_scratch(void *context, rln_stream stream) {
  axpy work = *(axpy *)context;
  rln_object_retain(scratch);
  OK(rln_capture_hold(scratch, release));
  OK(rln_fill(CUDA0, stream, scratch_data, &(float){5}, sizeof(float), 1));
  work.x = (CUdeviceptr)scratch_data;
  return launch_axpy(&work, stream);
}

TEST(shared_scratch_that_is_regrown_stays_with_the_graph_that_holds_it) {
  use_device(0);
  axpy work = new_axpy();
  OK(rln_alloc(CUDA0, 4, &scratch_data, &scratch));
  rln_cache *cache = captured((rln_cache_options){0}, add_through_scratch, &work);
  rln_object_release(scratch);
  OK(rln_alloc(CUDA0, 4096, &scratch_data, &scratch));
  const CUdeviceptr canary = new_number(77);
  EXPECT(run(cache, add_through_scratch, &work), RLN_RAN_REPLAY);
  EXPECT(read_number(work.y), 15);
  EXPECT(read_number(canary), 77);
  ON_STANDIN(EXPECT(standin_live("memory"), 5));
  rln_cache_destroy(cache);
  rln_object_release(scratch);
  ON_STANDIN(EXPECT(standin_live("memory"), 3));
}

static CUstream bound;

static rln_status add_on_the_bound_stream(void *context, rln_stream stream) {
  (void)stream;
  OK(launch_axpy(context, bound));
  return launch_axpy(context, bound);
}

TEST(kernels_bound_to_the_callers_own_stream_are_all_captured) {
  use_device(0);
  CUstream streams[] = {use_new_stream(), NULL, CU_STREAM_PER_THREAD};
  OK(cuStreamCreate(&streams[1], CU_STREAM_DEFAULT));
  for (int i = 0; i < 3; i++) {
    axpy work = new_axpy();
    OK(rln_stream_set_current(CUDA0, bound = streams[i], NULL));
    rln_cache *cache = captured((rln_cache_options){.check = 2}, add_on_the_bound_stream, &work);
    for (int call = 0; call < 4; call++) run(cache, add_on_the_bound_stream, &work);
    EXPECT(read_number(work.y), 12);
    EXPECT(stats_of(cache).replays, 4);
    rln_cache_destroy(cache);
  }
}

TEST(the_legacy_streams_own_handle_is_a_default_stream) {
  use_device(0);
  axpy work = new_axpy();
  OK(rln_stream_set_current(CUDA0, CU_STREAM_LEGACY, NULL));
  rln_cache *cache = captured((rln_cache_options){0}, launch_axpy, &work);
  EXPECT(run(cache, launch_axpy, &work), RLN_RAN_REPLAY);
  EXPECT(read_number(work.y), 3);
  rln_cache_destroy(cache);
}

TEST(a_copy_by_rows_skips_the_gaps_whatever_its_pitch) {
  use_device(0);
  CUdeviceptr from, to;
  char bytes[10] = "";
  OK(cuMemAlloc(&from, 9));
  OK(cuMemAlloc(&to, 9));
  OK(cuMemcpyHtoD(from, "abcdefghi", 9));
  for (size_t pitch = 0; pitch <= 2; pitch += 2) {
    OK(cuMemsetD8(to, '.', 9));
    const rlni_copy rows = {(void *)to, (void *)from, 2, 3, 3, .from_pitch = pitch};
    OK(rlni_submit_copy(RLNI_RUN, CUDA0, NULL, &rows));
    OK(cuMemcpyDtoH(bytes, to, 9));
    CONTAINS(bytes, pitch ? "ab.cd.ef." : "ab.ab.ab.");
  }
}
