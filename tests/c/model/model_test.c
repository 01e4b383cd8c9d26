/* Calls random programs through caches, and compares every buffer with a plain run on the host. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"
#include "heap.h"
#include "programs.h"

enum { BUFFERS = 6, RECENT = 8, CALLS_PER_WORLD = 500, DEFAULT_CALLS = 10000, STREAMS = 3 };
enum { BUFFER_WORDS = 3 * WORDS };

/* A call that is likely to come again. */
typedef struct {
  unsigned program, buffers[OPERANDS], length, scalar;
} habit;

typedef struct {
  unsigned seed;
  machine machine;
  rln_stream streams[STREAMS], stream;
  void *buffers[BUFFERS];
  rln_object *owners[BUFFERS];
  uint32_t expected[BUFFERS][BUFFER_WORDS];
  habit habits[RECENT];
} world;

typedef struct {
  long calls, injected, out_of_memory;
  long bound; /* replays whose operands were chosen afresh */
  uint64_t replays, evictions, failures, checks;
} coverage;

static long from_environment(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 10) : otherwise;
}

static rln_device test_device(void) {
  const char *name = getenv("RLN_TEST_DEVICE");
  rln_device device;
  OK(rln_device_parse(name ? name : "cpu:0", &device));
  return device;
}

static unsigned pick(world *self, unsigned limit) { return below(&self->seed, limit); }

static void scramble(world *self, unsigned buffer) {
  uint32_t *words = self->expected[buffer];
  for (int i = 0; i < BUFFER_WORDS; i++) words[i] = (uint32_t)rand_r(&self->seed);
  OK(rln_upload(self->machine.device, self->stream, self->buffers[buffer], words,
                BUFFER_WORDS * sizeof *words));
}

/* Graphs of the old address stay behind, and that address may come back. */
static void move_buffer(world *self, unsigned buffer) {
  OK(rln_stream_synchronize(self->machine.device, self->stream));
  rln_object_release(self->owners[buffer]);
  OK(rln_alloc(self->machine.device, BUFFER_WORDS * sizeof(uint32_t), &self->buffers[buffer],
               &self->owners[buffer]));
  scramble(self, buffer);
}

static void change_stream(world *self) {
  const rln_device device = self->machine.device;
  OK(rln_event_record(device, self->machine.event, self->stream));
  self->stream = self->streams[pick(self, STREAMS)];
  OK(rln_stream_wait_event(device, self->stream, self->machine.event));
  OK(rln_stream_set_current(device, self->stream, NULL));
}

/* Makes a habit that differs from another in one part only. */
static void change_habit(world *self) {
  habit next = self->habits[pick(self, RECENT)];
  const unsigned part = pick(self, 4), buffer = pick(self, BUFFERS);
  if (part == 0) next.program = pick(self, PROGRAMS);
  if (part == 1) next.length = 1 + pick(self, WORDS);
  if (part == 2) next.scalar = pick(self, 4);
  if (part == 3 && buffer != next.buffers[0] && buffer != next.buffers[1] &&
      buffer != next.buffers[2]) {
    next.buffers[pick(self, OPERANDS)] = buffer;
  }
  self->habits[pick(self, RECENT)] = next;
}

static void choose_parameters(world *self, rln_parameter parameters[OPERANDS + 1]) {
  for (int i = 0; i < OPERANDS; i++) {
    parameters[i] = (rln_parameter){"operand", .flags = pick(self, 8) ? RLN_PARAMETER_MOVES : 0};
  }
  parameters[OPERANDS] = (rln_parameter){"scalar", pick(self, 4) ? RLN_PARAMETER_DYNAMIC : 0,
                                         .dtype = {RLN_DTYPE_UINT, 32, 1}};
}

static void begin_world(world *self, unsigned seed, omission omitted, bool is_typed) {
  *self = (world){.seed = seed, .machine.omitted = omitted};
  if (is_typed) self->machine.typed_update = new_update_kernel();
  const rln_device device = self->machine.device = test_device();
  make_programs(&self->machine, &self->seed);
  for (int i = 0; i < 2; i++) {
    rln_cache_options options = {sizeof options, .max_graphs = 2U << pick(self, 4)};
    if (pick(self, 2)) options.check = 2 + pick(self, 20);
    if (!pick(self, 4)) options.max_bytes = 2048U << pick(self, 7);
    rln_parameter parameters[OPERANDS + 1];
    if (is_typed) {
      choose_parameters(self, parameters);
      options.parameters = parameters;
      options.parameter_count = OPERANDS + 1;
    }
    OK(rln_cache_create(&options, &self->machine.caches[i]));
  }
  OK(rln_stream_create(device, &self->machine.side));
  OK(rln_event_create(device, &self->machine.event));
  for (int i = 1; i < STREAMS; i++) OK(rln_stream_create(device, &self->streams[i]));
  change_stream(self);
  for (unsigned i = 0; i < BUFFERS; i++) move_buffer(self, i);
  for (int i = 0; i < RECENT; i++) {
    self->habits[i] = (habit){pick(self, PROGRAMS), {0, 1, 2}, WORDS, 1};
  }
}

static void end_world(world *self, coverage *covered) {
  const rln_device device = self->machine.device;
  OK(rln_stream_synchronize(device, self->stream));
  OK(rln_stream_set_current(device, NULL, NULL));
  for (int i = 0; i < 2; i++) {
    rln_stats stats = {.struct_size = sizeof stats};
    OK(rln_cache_stats(self->machine.caches[i], &stats));
    char *text;
    OK(rln_cache_explain(self->machine.caches[i], &text));
    if (stats.mismatches && !self->machine.omitted) harness_fail(__FILE__, __LINE__, "%s", text);
    free(text);
    covered->replays += stats.replays;
    covered->evictions += stats.evictions;
    covered->failures += stats.failures;
    covered->checks += stats.checks;
    rln_cache_destroy(self->machine.caches[i]);
  }
  for (int i = 0; i < BUFFERS; i++) rln_object_release(self->owners[i]);
  for (int i = 0; i < STREAMS; i++) OK(rln_stream_destroy(device, self->streams[i]));
  OK(rln_stream_destroy(device, self->machine.side));
  OK(rln_event_destroy(device, self->machine.event));
  rln_object_release(self->machine.typed_update);
}

static void between_calls(world *self, bool may_wait) {
  rln_cache *cache = self->machine.caches[pick(self, 2)];
  if (!pick(self, 8)) change_habit(self);
  if (!pick(self, 20)) change_stream(self);
  if (!pick(self, 300)) OK(rln_cache_clear(cache));
  if (!pick(self, 200)) rln_cache_seal(cache);
  if (!pick(self, 20)) rln_cache_unseal(cache);
  /* With a part of the key left out, a stale graph must still point at live memory. */
  if (!pick(self, 200) && !self->machine.omitted) move_buffer(self, pick(self, BUFFERS));
  if (may_wait) scramble(self, pick(self, BUFFERS));
}

/* Makes each operand any slice of any buffer. OpenCL's handles cannot be given an offset. */
static void choose_slices(world *self, unsigned buffers[OPERANDS], unsigned starts[OPERANDS]) {
  const bool has_addresses = self->machine.device.type != RLN_DEVICE_OPENCL;
  for (int i = 0; i < OPERANDS; i++) {
    buffers[i] = pick(self, BUFFERS);
    starts[i] = has_addresses ? pick(self, BUFFER_WORDS - WORDS + 1) : 0;
  }
}

static uint64_t replays_of(const invocation *call) {
  rln_stats stats = {.struct_size = sizeof stats};
  OK(rln_cache_stats(call->machine->caches[call->program % 2], &stats));
  return stats.replays;
}

static void call_once(world *self, coverage *covered) {
  const habit *chosen = &self->habits[pick(self, 1 + pick(self, RECENT))];
  invocation call = {&self->machine, chosen->program, .length = chosen->length,
                     .scalar = chosen->scalar};
  unsigned buffers[OPERANDS], starts[OPERANDS] = {0};
  memcpy(buffers, chosen->buffers, sizeof buffers);
  const bool is_fresh = self->machine.typed_update && !pick(self, 3);
  if (is_fresh) choose_slices(self, buffers, starts);
  if (self->machine.typed_update && !pick(self, 3)) call.scalar = (uint32_t)rand_r(&self->seed);
  for (int i = 0; i < OPERANDS; i++) {
    call.operands[i] = (uint32_t *)self->buffers[buffers[i]] + starts[i];
  }
  const uint64_t replays = replays_of(&call);
  if (!pick(self, 4)) call.flags = RLN_CALL_OWN_STREAM;
  if (!pick(self, 12)) call.fault = (fault_kind)(REFUSES + pick(self, 3));
  /* A cancelled call is not run again, so what came before it may or may not have run. */
  if (call.fault != IS_CANCELLED) call.fault_step = pick(self, MAX_STEPS);
  const bool starved = !pick(self, 25), precaptures = !pick(self, 30);
  if (starved) heap_fail(1 + pick(self, 30), false);
  const rln_status status = run_on_device(&call, precaptures);
  heap_fail(0, false);
  covered->calls++;
  covered->bound += is_fresh && replays_of(&call) > replays;
  CHECK(rln_stream_current(self->machine.device) == self->stream);

  if (starved && status == RLN_OUT_OF_MEMORY) {
    covered->out_of_memory++;
    OK(rln_stream_synchronize(self->machine.device, self->machine.side));
    for (unsigned i = 0; i < BUFFERS; i++) scramble(self, i);
    return;
  }
  if (status != RLN_OK) {
    CHECK(call.fault >= FAILS_THERE);
    EXPECT(status, call.fault == FAILS_THERE ? INJECTED : RLN_CANCELLED);
    covered->injected++;
  }
  for (int i = 0; i < OPERANDS; i++) call.operands[i] = self->expected[buffers[i]] + starts[i];
  run_on_host(&call, status == RLN_OK ? MAX_STEPS : call.fault_step);
}

static bool is_as_expected(const world *self) {
  for (int i = 0; i < BUFFERS; i++) {
    uint32_t words[BUFFER_WORDS];
    OK(rln_download(self->machine.device, self->stream, words, self->buffers[i], sizeof words));
    if (memcmp(words, self->expected[i], sizeof words) != 0) return false;
  }
  return true;
}

/* The number of the first call after which a buffer was wrong, or 0. */
static int first_wrong_call(unsigned seed, omission omitted, bool is_typed, int period,
                            coverage *covered) {
  world self;
  begin_world(&self, seed, omitted, is_typed);
  int wrong = 0;
  for (int call = 1; call <= CALLS_PER_WORLD && !wrong; call++) {
    call_once(&self, covered);
    const bool compares = call % period == 0;
    if (compares && !is_as_expected(&self)) wrong = call;
    between_calls(&self, compares);
  }
  end_world(&self, covered);
  return wrong;
}

static void expect_no_wrong_call(bool is_typed, int period) {
  const long calls = from_environment("RLN_MODEL_CALLS", DEFAULT_CALLS);
  coverage covered = {0};
  long blocks = 0;
  for (long seed = from_environment("RLN_MODEL_SEED", 1); covered.calls < calls; seed++) {
    const int wrong = first_wrong_call((unsigned)seed, OMIT_NOTHING, is_typed, period, &covered);
    if (wrong) harness_fail(__FILE__, __LINE__, "seed %ld is wrong by call %d", seed, wrong);
    if (!blocks) blocks = heap_blocks();
  }
  printf(
      "%ld calls, %ld failed on purpose, %ld out of memory; %lu replays, %ld of them bound, %lu "
      "evictions, "
      "%lu refusals, %lu checks\n",
      covered.calls, covered.injected, covered.out_of_memory, covered.replays, covered.bound,
      covered.evictions, covered.failures, covered.checks);
  CHECK(covered.replays > (uint64_t)calls / (is_typed ? 8 : 4));
  CHECK(covered.evictions && covered.failures);
  /* On CUDA each address has a graph of its own. */
  if (is_typed && test_device().type != RLN_DEVICE_CUDA) CHECK(covered.bound > calls / 200);
  CHECK(covered.checks && covered.injected && covered.out_of_memory);
  EXPECT(heap_blocks(), blocks);
}

TEST(every_buffer_equals_eager_after_every_call) { expect_no_wrong_call(false, 1); }

TEST(every_buffer_equals_eager_when_calls_queue_up) { expect_no_wrong_call(false, 10); }

TEST(every_buffer_equals_eager_when_tensors_move_and_scalars_change) {
  expect_no_wrong_call(true, 1);
}

TEST(every_buffer_equals_eager_when_such_calls_queue_up) { expect_no_wrong_call(true, 10); }

TEST(the_model_fails_when_any_part_of_the_key_is_removed) {
  for (omission omitted = OMIT_PROGRAM; omitted <= OMIT_SCALAR; omitted++) {
    coverage covered = {0};
    unsigned seed = 1;
    while (!first_wrong_call(seed, omitted, false, 1, &covered)) {
      CHECK(++seed <= DEFAULT_CALLS / CALLS_PER_WORLD);
    }
  }
}
