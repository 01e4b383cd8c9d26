/* Work on the stand-in's two devices. */
#include "fixture.h"

TEST(one_key_on_two_devices_is_two_graphs_and_the_callers_device_stays) {
  axpy work[2];
  CUcontext mine = NULL, now;
  for (int id = 0; id < 2; id++) {
    mine = use_device(id);
    work[id] = new_axpy();
  }
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int i = 0; i < 9; i++) {
    run_keyed(cache, (rln_device){RLN_DEVICE_CUDA, i % 2}, 0, launch_axpy, &work[i % 2]);
    OK(cuCtxGetCurrent(&now));
    CHECK(now == mine);
  }
  EXPECT(read_number(work[0].y), 5);
  EXPECT(read_number(work[1].y), 4);
  EXPECT(stats_of(cache).graphs, 2);
  rln_cache_destroy(cache);
}

static rln_status add_on_the_other_device(void *context, rln_stream stream) {
  (void)stream;
  use_device(1);
  OK(launch_axpy(context, NULL));
  use_device(0);
  return RLN_OK;
}

TEST(a_body_whose_work_is_on_another_device_is_never_replayed) {
  use_device(1);
  axpy work = new_axpy();
  use_device(0);
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int i = 0; i < 10; i++) run(cache, add_on_the_other_device, &work);
  EXPECT(read_number(work.y), 10);
  expect_explained(cache, "launched nothing");
  expect_no_graphs();
  rln_cache_destroy(cache);
}

static rln_status add_and_switch_device(void *context, rln_stream stream) {
  OK(launch_axpy(context, stream));
  use_device(1);
  return RLN_OK;
}

TEST(a_body_that_leaves_another_device_current_is_never_replayed) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int i = 0; i < 4; i++) {
    use_device(0);
    CHECK(run(cache, add_and_switch_device, &work) <= RLN_RAN_WARM_UP);
  }
  EXPECT(read_number(work.y), 4);
  expect_explained(cache, "leaves another CUDA device current");
  rln_cache_destroy(cache);
}
