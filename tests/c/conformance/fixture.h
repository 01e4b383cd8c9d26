/* The device under test, and work that any back end can run: copies and fills of whole buffers. */
#ifndef RLN_TESTS_CONFORMANCE_FIXTURE_H
#define RLN_TESTS_CONFORMANCE_FIXTURE_H

#include "harness.h"
#include "relaunch/call.h"

rln_device device(void);
rln_stream new_stream(void);
rln_event new_event(void);

/* Makes `then` wait for the work now in `first`. */
rln_status order(rln_event event, rln_stream first, rln_stream then);

/* Lives until the test ends. */
void *new_buffer(size_t size);
void *new_word(uint32_t value);
rln_status set_word(rln_stream stream, void *word, uint32_t value);
rln_status copy_word(rln_stream stream, void *to, const void *from);
uint32_t read_word(const void *word); /* after the current stream's work */

/* Counts runs on the device, modulo COUNTER_PERIOD, by turning rings of 4, 5 and 7 words. */
enum { COUNTER_PERIOD = 4 * 5 * 7 };
typedef struct {
  void *words[4 + 5 + 7], *spare;
  int host_runs;
} counter;

counter new_counter(void);
rln_status count_one(void *counter, rln_stream stream); /* a body */
int read_counter(const counter *self);

rln_cache *new_cache(rln_cache_options options);
rln_status try_run(rln_cache *cache, uint64_t id, rln_body body, void *context);
uint32_t run(rln_cache *cache, uint64_t id, rln_body body, void *context); /* gives RLN_RAN_* */
rln_stats stats_of(rln_cache *cache);
void expect_explained(rln_cache *cache, const char *part);

/* Typed calls on the device. */
rln_tensor word_tensor(void *word);
rln_argument tensor_argument(const rln_tensor *tensor);
rln_status try_call(rln_cache *cache, const rln_argument *arguments, size_t count,
                    rln_typed_body body, void *context);
uint32_t call(rln_cache *cache, const rln_argument *arguments, size_t count, rln_typed_body body,
              void *context); /* gives RLN_RAN_* */
rln_status copy_first_to_second(void *context, rln_stream stream, const rln_argument *arguments);

/* Defines a test that runs once on the default stream, and once on a created one. */
#define TEST_ON_BOTH_STREAMS(name)                      \
  static void name(void);                               \
  TEST(name##_on_the_default_stream) { name(); }        \
  TEST(name##_on_a_created_stream) {                    \
    rln_stream stream = new_stream();                   \
    OK(rln_stream_set_current(device(), stream, NULL)); \
    name();                                             \
    CHECK(rln_stream_current(device()) == stream);      \
    OK(rln_stream_set_current(device(), NULL, NULL));   \
    OK(rln_stream_destroy(device(), stream));           \
  }                                                     \
  static void name(void)

#endif
