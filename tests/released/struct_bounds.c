/* Each struct that may grow ends where an unreadable page begins. Built against a release's
 * headers, this program crashes if the library touches a field that was added later. */
#include <relaunch/relaunch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void require(int holds, int line) {
  if (holds) return;
  printf("line %d failed; the last error is: %s\n", line, rln_last_error());
  exit(1);
}
#define REQUIRE(condition) require(condition, __LINE__)

/* Gives zeroed memory with its `struct_size` set. */
static void *struct_at_page_end(uint32_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  uint32_t *struct_size = (uint32_t *)(pages + page - size);
  *struct_size = size;
  return struct_size;
}

static int launches;

static void count(void *args) { launches += *(const int *)args; }

static rln_status body(void *context, rln_stream stream) {
  return rln_launch_host(stream, count, context, sizeof(int));
}

int main(void) {
  rln_cache_options *options = struct_at_page_end(sizeof *options);
  rln_call *call = struct_at_page_end(sizeof *call);
  rln_outcome *outcome = struct_at_page_end(sizeof *outcome);
  rln_stats *stats = struct_at_page_end(sizeof *stats);
  call->device = (rln_device){RLN_DEVICE_CPU, 0};
  int one = 1;

  rln_cache *cache;
  REQUIRE(rln_cache_create(options, &cache) == RLN_OK);
  const uint32_t expected[] = {RLN_RAN_WARM_UP, RLN_RAN_CAPTURE, RLN_RAN_REPLAY};
  for (int i = 0; i < 3; i++) {
    REQUIRE(rln_cache_run(cache, call, body, &one, outcome) == RLN_OK);
    REQUIRE(outcome->how == expected[i]);
  }
  call->id = 1;
  REQUIRE(rln_cache_precapture(cache, call, body, &one, outcome) == RLN_OK);
  call->id = 2;
  rln_cache_seal(cache);
  REQUIRE(rln_cache_run(cache, call, body, &one, outcome) == RLN_OK);
  REQUIRE(outcome->how == RLN_RAN_EAGERLY);
  REQUIRE(rln_cache_stats(cache, stats) == RLN_OK);
  REQUIRE(launches == 5 && stats->replays == 1 && stats->graphs == 2);
  REQUIRE(outcome->struct_size == sizeof *outcome && stats->struct_size == sizeof *stats);
  rln_cache_destroy(cache);
}
