/* Which loops become conditional nodes. The conformance suite has their results, which are the same
 * either way, so only these tests notice a driver that refuses what we build. */
#include "fixture.h"
#include "relaunch/control.h"

typedef struct {
  axpy work;
  rln_tensor flag; /* is always set */
  rln_body body;
} loop;

static loop new_loop(rln_body body) {
  use_device(0);
  return (loop){new_axpy(), flag_at(new_number(1)), body};
}

static rln_status branch(void *context, rln_stream stream) {
  loop *self = context;
  (void)stream;
  return rln_cond(&self->flag, NULL, self->body, launch_axpy, &self->work);
}

static rln_status three_times(void *context, rln_stream stream) {
  loop *self = context;
  const rln_status status = launch_axpy(&self->work, stream);
  return status ? status : rln_while_loop(&self->flag, NULL, 3, branch, self);
}

static void expect_replayed(rln_body body, uint32_t flags, const char *explanation) {
  loop self = new_loop(body);
  rln_cache *cache = captured((rln_cache_options){.flags = flags}, three_times, &self);
  for (int i = 0; i < 3; i++) run(cache, three_times, &self);
  EXPECT(read_number(self.work.y), 5 * 4);
  EXPECT(stats_of(cache).replays, 3);
  expect_explained(cache, explanation);
  rln_cache_destroy(cache);
  expect_no_graphs();
}

TEST(a_branch_in_a_loop_is_made_of_conditional_nodes) {
  expect_replayed(launch_axpy, 0, "are conditional nodes");
}

TEST(an_updating_cache_reads_its_flags_on_the_host) {
  expect_replayed(launch_axpy, RLN_CACHE_UPDATE, "since the cache updates its executables");
}

static rln_status add_and_allocate_in_order(void *work, rln_stream stream) {
  CUdeviceptr address;
  OK(cuMemAllocAsync(&address, 4, stream));
  OK(cuMemFreeAsync(address, stream));
  return launch_axpy(work, stream);
}

static void do_nothing(void *unused) { (void)unused; }

static rln_status add_and_call_the_host(void *work, rln_stream stream) {
  OK(cuLaunchHostFunc(stream, do_nothing, NULL));
  return launch_axpy(work, stream);
}

TEST(a_body_that_no_conditional_node_can_hold_is_run_from_the_host) {
  expect_replayed(add_and_allocate_in_order, 0, "since the driver refused");
  expect_replayed(add_and_call_the_host, 0, "since the driver refused");
}

static rln_status add_and_synchronize(void *work, rln_stream stream) {
  OK(launch_axpy(work, stream));
  return status_of(cuStreamSynchronize(stream));
}

TEST(a_body_that_breaks_its_capture_runs_eagerly_and_does_no_harm) {
  loop self = new_loop(add_and_synchronize);
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int i = 0; i < 4; i++) CHECK(run(cache, three_times, &self) <= RLN_RAN_WARM_UP);
  EXPECT(read_number(self.work.y), 4 * 4);
  rln_cache_destroy(cache);
  expect_replayed(launch_axpy, 0, "are conditional nodes");
}
