/* Finding the driver, and doing without one. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "graph/backend.h"
#include "harness.h"
#include "relaunch/cache.h"

static const rln_device CUDA0 = {RLN_DEVICE_CUDA, 0};
static const char *driver_path = STANDIN;
static int look_ups;

void *__real_dlopen(const char *path, int flags);

void *__wrap_dlopen(const char *path, int flags) {
  const bool is_driver = path && !strcmp(path, "libcuda.so.1");
  look_ups += is_driver;
  return __real_dlopen(is_driver ? driver_path : path, flags);
}

static rln_status count_call(void *context, rln_stream stream) {
  (void)stream;
  ++*(int *)context;
  return RLN_OK;
}

static void expect_unavailable(const char *reason, int32_t code) {
  int32_t count;
  rln_stream stream;
  FAILS(rln_device_count(RLN_DEVICE_CUDA, &count), RLN_UNAVAILABLE, reason);
  EXPECT(rln_last_driver_code(), code);
  FAILS(rln_stream_create(CUDA0, &stream), RLN_UNAVAILABLE, reason);
  rln_cache *cache;
  int calls = 0;
  const rln_call call = {.struct_size = sizeof call, .device = CUDA0};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  OK(rln_cache_create(NULL, &cache));
  OK(rln_cache_run(cache, &call, count_call, &calls, &outcome));
  CONTAINS(outcome.notice, reason);
  for (int i = 0; i < 3; i++) OK(rln_cache_run(cache, &call, count_call, &calls, NULL));
  EXPECT(calls, 4);
  rln_cache_destroy(cache);
}

TEST(with_no_driver_calls_run_eagerly_and_say_why) {
  driver_path = "/nowhere/libcuda.so.1";
  expect_unavailable("no driver was found (/nowhere/libcuda.so.1: ", 0);
}

TEST(a_library_that_is_no_driver_is_named) {
  driver_path = "libm.so.6";
  expect_unavailable("libcuda.so.1 is not a CUDA driver", 0);
}

TEST(an_old_driver_is_refused_with_both_versions) {
  setenv("STANDIN_DRIVER_VERSION", "11080", 1);
  expect_unavailable("the driver is for CUDA 11.8, and relaunch needs 12.0 or later", 0);
}

TEST(a_driver_that_cannot_start_gives_its_reason_and_is_tried_again) {
  setenv("STANDIN_INIT_ERROR", "100", 1);
  expect_unavailable("cuInit gave CUDA_ERROR_NO_DEVICE (100)", 100);
  unsetenv("STANDIN_INIT_ERROR");
  int32_t count;
  OK(rln_device_count(RLN_DEVICE_CUDA, &count));
  EXPECT(count, 2);
}

TEST(a_device_past_the_last_is_refused_by_name) {
  rln_stream stream;
  char name[64];
  const rln_device third = {RLN_DEVICE_CUDA, 2};
  FAILS(rln_stream_create(third, &stream), RLN_INVALID_ARGUMENT, "no device cuda:2");
  FAILS(rln_device_name(third, name, sizeof name), RLN_INVALID_ARGUMENT, "the driver has 2");
}

static void *symbol(void *library, const char *name) {
  void *address = dlsym(library, name);
  CHECK(address);
  return address;
}

TEST(the_ambient_device_is_found_without_loading_or_starting_the_driver) {
  const rlni_backend *cuda = rlni_backend_for(RLN_DEVICE_CUDA);
  int32_t id = -1;
  OK(rln_stream_set_current(CUDA0, &id, NULL));
  for (int i = 0; i < 5; i++) CHECK(!cuda->ambient_device(&id, &(bool){false}));
  EXPECT(look_ups, 1);
  CHECK(!__real_dlopen(STANDIN, RTLD_NOW | RTLD_NOLOAD));

  void *library = __real_dlopen(STANDIN, RTLD_NOW), *context;
  CHECK(!cuda->ambient_device(&id, &(bool){false}));
  EXPECT(((long (*)(const char *))symbol(library, "standin_calls"))("cuInit"), 0);
  OK(((int (*)(unsigned))symbol(library, "cuInit"))(0));
  CHECK(!cuda->ambient_device(&id, &(bool){false}));
  OK(((int (*)(void **, int))symbol(library, "cuDevicePrimaryCtxRetain"))(&context, 1));
  OK(((int (*)(void *))symbol(library, "cuCtxSetCurrent"))(context));
  for (int opened = 0; opened < 2; opened++) {
    CHECK(cuda->ambient_device(&id, &(bool){false}));
    EXPECT(id, 1);
    OK(rln_stream_synchronize(CUDA0, NULL));
  }
}
