/* Loops and branches. With only copies to compute with, a flag is the head of a queue of words. */
#include "relaunch/control.h"
#include "fixture.h"

enum { QUEUE_SIZE = 6 };

typedef struct {
  void *words[QUEUE_SIZE]; /* the last is always 0 */
  rln_tensor flag;
} flag_queue;

typedef struct {
  flag_queue outer, inner;
  counter first, second;
  uint64_t limit;
  rln_status failure;
} program;

static flag_queue new_queue(void) {
  flag_queue self;
  for (int i = 0; i < QUEUE_SIZE; i++) self.words[i] = new_word(0);
  self.flag = (rln_tensor){self.words[0], device(), .dtype = {RLN_DTYPE_INT, 32, 1}};
  return self;
}

static program new_program(uint64_t limit) {
  return (program){new_queue(), new_queue(), new_counter(), new_counter(), limit, RLN_OK};
}

/* The flag is then set until the queue has advanced this many times. */
static rln_status load(flag_queue *self, int times) {
  rln_status status = RLN_OK;
  for (int i = 0; i < QUEUE_SIZE - 1 && !status; i++) {
    status = set_word(rln_stream_current(device()), self->words[i], i < times ? 256 : 0);
  }
  return status;
}

static rln_status advance(flag_queue *self, rln_stream stream) {
  rln_status status = RLN_OK;
  for (int i = 1; i < QUEUE_SIZE && !status; i++) {
    status = copy_word(stream, self->words[i - 1], self->words[i]);
  }
  return status;
}

static rln_status count_first(void *context, rln_stream stream) {
  program *self = context;
  const rln_status status = count_one(&self->first, stream);
  return status ? status : advance(&self->outer, stream);
}

static rln_status count_second(void *context, rln_stream stream) {
  program *self = context;
  if (self->failure) return rln_set_error(self->failure, NULL, "it gave up");
  const rln_status status = count_one(&self->second, stream);
  return status ? status : advance(&self->inner, stream);
}

static rln_status loop(void *context, rln_stream stream) {
  program *self = context;
  (void)stream;
  return rln_while_loop(&self->outer.flag, NULL, self->limit, count_first, self);
}

static const int TIMES[] = {0, 0, 3, 1, 0, 5, 2};
enum { CALLS = sizeof TIMES / sizeof *TIMES };

TEST_ON_BOTH_STREAMS(a_loop_runs_for_as_long_as_its_flag_is_set_and_up_to_its_limit) {
  static const uint64_t limits[] = {RLN_NO_LIMIT, 2, 0};
  program work = new_program(0);
  int total = 0;
  for (int trial = 0; trial < 9; trial++) {
    rln_cache *cache = new_cache((rln_cache_options){.flags = RLN_CACHE_STRICT});
    work.limit = limits[trial % 3];
    for (int call = 0; call < CALLS; call++) {
      const int times = TIMES[(call + trial / 3) % CALLS];
      OK(load(&work.outer, times));
      EXPECT(run(cache, 0, loop, &work) == RLN_RAN_REPLAY, call >= 2);
      total += (uint64_t)times < work.limit ? times : (int)work.limit;
      EXPECT(read_counter(&work.first), total % COUNTER_PERIOD);
    }
    rln_cache_destroy(cache);
  }
}

static rln_status branch(void *context, rln_stream stream) {
  program *self = context;
  (void)stream;
  return rln_cond(&self->outer.flag, NULL, count_first, count_second, self);
}

TEST_ON_BOTH_STREAMS(a_branch_runs_one_body_even_if_that_clears_its_flag) {
  program work = new_program(0);
  rln_cache *cache = new_cache((rln_cache_options){.flags = RLN_CACHE_STRICT, .check = 2});
  for (int call = 0, taken = 0; call < CALLS; call++) {
    OK(load(&work.outer, TIMES[call]));
    run(cache, 0, branch, &work);
    taken += TIMES[call] != 0;
    EXPECT(read_counter(&work.first), taken);
    EXPECT(read_counter(&work.second), call + 1 - taken);
  }
  EXPECT(stats_of(cache).replays, CALLS - 2);
  EXPECT(stats_of(cache).mismatches, 0);
  rln_cache_destroy(cache);
}

static rln_status inner_loop(void *context, rln_stream stream) {
  program *self = context;
  rln_status status = load(&self->inner, 5);
  if (!status) status = rln_while_loop(&self->inner.flag, NULL, 3, count_second, self);
  return status ? status : count_first(self, stream);
}

static rln_status nested_loops(void *context, rln_stream stream) {
  program *self = context;
  (void)stream;
  return rln_while_loop(&self->outer.flag, NULL, self->limit, inner_loop, self);
}

TEST_ON_BOTH_STREAMS(an_inner_loop_has_its_whole_limit_in_each_outer_iteration) {
  static const uint32_t flags[] = {0, RLN_CACHE_UPDATE};
  for (int kind = 0; kind < 2; kind++) {
    program work = new_program(4);
    rln_cache *cache = new_cache((rln_cache_options){.flags = RLN_CACHE_STRICT | flags[kind]});
    for (int call = 0, total = 0; call < CALLS; call++) {
      OK(load(&work.outer, TIMES[call]));
      run(cache, 0, nested_loops, &work);
      total += TIMES[call] < 4 ? TIMES[call] : 4;
      EXPECT(read_counter(&work.first), total);
      EXPECT(read_counter(&work.second), 3 * total);
    }
    rln_cache_destroy(cache);
  }
}

TEST_ON_BOTH_STREAMS(a_body_that_fails_fails_only_a_call_that_reaches_it) {
  program work = new_program(0);
  work.failure = RLN_USER_STATUS;
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int call = 1; call <= 3; call++) {
    OK(load(&work.outer, 1));
    run(cache, 0, branch, &work);
    EXPECT(read_counter(&work.first), call);
  }
  expect_explained(cache, "failed as it was recorded: it gave up");
  EXPECT(try_run(cache, 0, branch, &work), RLN_USER_STATUS);
  rln_cache_destroy(cache);
}

TEST(a_flag_is_one_bool_or_int32) {
  program work = new_program(0);
  rln_tensor flag = work.outer.flag;
  flag.dtype.code = RLN_DTYPE_FLOAT;
  EXPECT(rln_cond(&flag, NULL, NULL, count_first, &work), RLN_TYPE_MISMATCH);
  flag = work.outer.flag;
  flag.ndim = 1;
  flag.shape = &(int64_t){2};
  EXPECT(rln_while_loop(&flag, NULL, 1, count_first, &work), RLN_INVALID_ARGUMENT);
  flag = work.outer.flag;
  flag.device.type = RLN_DEVICE_CUDA + 1; /* pinned host memory, which has no back end */
  EXPECT(rln_cond(&flag, NULL, NULL, count_first, &work), RLN_INVALID_ARGUMENT);
  EXPECT(rln_cond(NULL, NULL, NULL, count_first, &work), RLN_INVALID_ARGUMENT);
  EXPECT(rln_while_loop(&work.outer.flag, NULL, 1, NULL, NULL), RLN_INVALID_ARGUMENT);
  EXPECT(work.first.host_runs, 0);
}
