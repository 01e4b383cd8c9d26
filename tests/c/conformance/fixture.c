#include "fixture.h"

#include <stdlib.h>

static const int RINGS[] = {4, 5, 7};
enum { RING_COUNT = sizeof RINGS / sizeof *RINGS, MAX_BUFFERS = 256 };

rln_device device(void) {
  const char *name = getenv("RLN_TEST_DEVICE");
  rln_device parsed;
  OK(rln_device_parse(name ? name : "cpu:0", &parsed));
  return parsed;
}

rln_stream new_stream(void) {
  rln_stream stream;
  OK(rln_stream_create(device(), &stream));
  return stream;
}

rln_event new_event(void) {
  rln_event event;
  OK(rln_event_create(device(), &event));
  return event;
}

rln_status order(rln_event event, rln_stream first, rln_stream then) {
  const rln_status status = rln_event_record(device(), event, first);
  return status ? status : rln_stream_wait_event(device(), then, event);
}

void *new_buffer(size_t size) {
  static rln_object *owners[MAX_BUFFERS];
  static _Atomic int count;
  const int slot = count++;
  CHECK(slot < MAX_BUFFERS);
  void *data;
  OK(rln_alloc(device(), size, &data, &owners[slot]));
  return data;
}

void *new_word(uint32_t value) {
  void *word = new_buffer(sizeof value);
  OK(rln_upload(device(), rln_stream_current(device()), word, &value, sizeof value));
  return word;
}

rln_status set_word(rln_stream stream, void *word, uint32_t value) {
  return rln_fill(device(), stream, word, &value, sizeof value, 1);
}

rln_status copy_word(rln_stream stream, void *to, const void *from) {
  return rln_copy(device(), stream, to, from, sizeof(uint32_t));
}

uint32_t read_word(const void *word) {
  uint32_t value;
  OK(rln_download(device(), rln_stream_current(device()), &value, word, sizeof value));
  return value;
}

counter new_counter(void) {
  counter self = {.spare = new_word(0)};
  for (int ring = 0, at = 0; ring < RING_COUNT; ring++) {
    for (int i = 0; i < RINGS[ring]; i++) self.words[at++] = new_word(i);
  }
  return self;
}

rln_status count_one(void *pointer, rln_stream stream) {
  counter *self = pointer;
  __atomic_fetch_add(&self->host_runs, 1, __ATOMIC_RELAXED);
  void **words = self->words;
  rln_status status = RLN_OK;
  for (int ring = 0; ring < RING_COUNT && !status; words += RINGS[ring++]) {
    status = copy_word(stream, self->spare, words[0]);
    for (int i = 0; i < RINGS[ring] && !status; i++) {
      status = copy_word(stream, words[i], i + 1 < RINGS[ring] ? words[i + 1] : self->spare);
    }
  }
  return status;
}

int read_counter(const counter *self) {
  int turns[RING_COUNT];
  for (int ring = 0, at = 0; ring < RING_COUNT; at += RINGS[ring++]) {
    turns[ring] = (int)read_word(self->words[at]);
    for (int i = 1; i < RINGS[ring]; i++) {
      EXPECT(read_word(self->words[at + i]), (turns[ring] + i) % RINGS[ring]);
    }
  }
  int runs = turns[2];
  while (runs % RINGS[0] != turns[0] || runs % RINGS[1] != turns[1]) {
    runs += RINGS[2];
    CHECK(runs < COUNTER_PERIOD);
  }
  return runs;
}

rln_cache *new_cache(rln_cache_options options) {
  rln_cache *cache;
  options.struct_size = sizeof options;
  OK(rln_cache_create(&options, &cache));
  return cache;
}

rln_status try_run(rln_cache *cache, uint64_t id, rln_body body, void *context) {
  const rln_call call = {.struct_size = sizeof call, .device = device(), .id = id};
  return rln_cache_run(cache, &call, body, context, NULL);
}

uint32_t run(rln_cache *cache, uint64_t id, rln_body body, void *context) {
  const rln_call call = {.struct_size = sizeof call, .device = device(), .id = id};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  OK(rln_cache_run(cache, &call, body, context, &outcome));
  rln_object_release(outcome.result);
  return outcome.how;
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

rln_tensor word_tensor(void *word) {
  return (rln_tensor){word, device(), .dtype = {RLN_DTYPE_UINT, 32, 1}};
}

rln_argument tensor_argument(const rln_tensor *tensor) {
  return (rln_argument){RLN_ARGUMENT_TENSOR, .as.tensor = tensor};
}

rln_status try_call(rln_cache *cache, const rln_argument *arguments, size_t count,
                    rln_typed_body body, void *context) {
  const rln_typed_call typed = {sizeof typed, 0, device(), 0, arguments, count};
  return rln_cache_call(cache, &typed, body, context, NULL);
}

uint32_t call(rln_cache *cache, const rln_argument *arguments, size_t count, rln_typed_body body,
              void *context) {
  const rln_typed_call typed = {sizeof typed, 0, device(), 0, arguments, count};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  OK(rln_cache_call(cache, &typed, body, context, &outcome));
  return outcome.how;
}

rln_status copy_first_to_second(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  return copy_word(stream, arguments[1].as.tensor->data, arguments[0].as.tensor->data);
}
