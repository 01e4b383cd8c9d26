/* How graphs fare with threads, clearing and forks. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

TEST(clear_leaves_no_graph_and_no_replay_unfinished) {
  use_device(0);
  use_new_stream();
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){.max_graphs = 4});
  for (int i = 0; i < 60; i++) run_keyed(cache, CUDA0, i / 3, launch_axpy, &work);
  run_keyed(cache, CUDA0, 19, launch_axpy, &work);
  CHECK(stats_of(cache).evictions > 0);
  ON_STANDIN(CHECK(standin_live("exec") >= 4));
  OK(rln_cache_clear(cache));
  expect_no_graphs();
  ON_STANDIN(EXPECT(standin_live("event"), 0));
  EXPECT(read_number(work.y), 61);
  rln_cache_destroy(cache);
}

static void set_flag(void *flag) { **(bool **)flag = true; }

TEST(a_forked_child_makes_no_driver_call_and_the_parent_still_replays) {
  use_device(0);
  CUstream stream = use_new_stream();
  axpy work = new_axpy();
  void *data;
  rln_object *owner;
  OK(rln_alloc(CUDA0, 4, &data, &owner));
  rln_cache *cache = new_cache((rln_cache_options){.max_graphs = 4, .flags = RLN_CACHE_STRICT});
  for (int i = 0; i < 12; i++) run_keyed(cache, CUDA0, i % 4, launch_axpy, &work);
  const pid_t child = fork();
  if (!child) {
    ON_STANDIN(const long calls = standin_calls(NULL));
    char *text;
    bool ran = false, *flag = &ran;
    FAILS(try_run(cache, launch_axpy, &work), RLN_NOT_REPLAYED, "forked");
    FAILS(rln_stream_synchronize(CUDA0, stream), RLN_UNAVAILABLE, "forked");
    FAILS(rln_cache_to_dot(cache, &text), RLN_UNAVAILABLE, "forked");
    OK(rln_launch_host(NULL, set_flag, (void *)&flag, sizeof flag));
    CHECK(ran);
    rln_object_release(owner);
    OK(rln_cache_clear(cache));
    rln_cache_destroy(cache);
    ON_STANDIN(EXPECT(standin_calls(NULL), calls));
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  OK(status);
  EXPECT(run(cache, launch_axpy, &work), RLN_RAN_REPLAY);
  EXPECT(read_number(work.y), 13);
  rln_object_release(owner);
  rln_cache_destroy(cache);
}

enum { THREADS = 4, CALLS = 300 };
static rln_cache *shared;

static void *churn(void *context) {
  axpy *work = context;
  rln_stream stream;
  OK(rln_stream_create(CUDA0, &stream));
  OK(rln_stream_set_current(CUDA0, stream, NULL));
  for (int i = 0; i < CALLS; i++) {
    void *data;
    rln_object *owner;
    char *text;
    run_keyed(shared, CUDA0, work->y + i / 10 % 4, launch_axpy, work);
    if (i % 7) continue;
    OK(rln_alloc(CUDA0, 4, &data, &owner));
    rln_object_release(owner);
    OK(rln_cache_to_dot(shared, &text));
    free(text);
  }
  OK(rln_stream_synchronize(CUDA0, stream));
  OK(rln_stream_destroy(CUDA0, stream));
  return NULL;
}

TEST(threads_open_capture_check_evict_draw_and_free_at_once) {
  use_device(0);
  shared = new_cache((rln_cache_options){.max_graphs = 6, .check = 3});
  axpy work[THREADS];
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) work[i] = new_axpy();
  for (int i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, churn, &work[i]));
  for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
  for (int i = 0; i < THREADS; i++) EXPECT(read_number(work[i].y), CALLS);
  const rln_stats stats = stats_of(shared);
  CHECK(stats.replays > 0);
  EXPECT(stats.failures + stats.mismatches, 0);
  rln_cache_destroy(shared);
  expect_no_graphs();
  ON_STANDIN(EXPECT(standin_live("memory"), 2 * THREADS));
}
