#include "graph/forks.h"

#include <stdlib.h>

enum { UNAWAITED = 1 };

static const rlni_fork_fault NO_MEMORY = {RLN_REASON_OUT_OF_MEMORY,
                                          "the capture failed: out of host memory"};
static const rlni_fork_fault RECORDED_OUTSIDE = {
    RLN_REASON_OUTSIDE_CAPTURE, "an event was recorded on a stream outside the capture"};
static const rlni_fork_fault WAITS_FOR_OUTSIDE = {
    RLN_REASON_OUTSIDE_CAPTURE,
    "the function waits for an event that was recorded outside the capture"};
static const rlni_fork_fault TOO_MANY = {RLN_REASON_LIMIT_EXCEEDED,
                                         "the function forks to more than 64 streams"};
static const rlni_fork_fault NEVER_AWAITED = {
    RLN_REASON_OUTSIDE_CAPTURE,
    "the function records an event that it does not wait for, and a replay would not"};
static const rlni_fork_fault NEVER_JOINED = {
    RLN_REASON_OUTSIDE_CAPTURE, "the function forked to another stream, and never joined it"};

static rlni_fork *find_fork(const rlni_forks *forks, rln_stream stream) {
  for (size_t i = 0; i < forks->streams.count; i++) {
    if (forks->streams.items[i].stream == stream) return &forks->streams.items[i];
  }
  return NULL;
}

static rlni_clock *clock_of(rlni_forks *forks, rln_stream stream) {
  if (stream == forks->origin) return &forks->origin_clock;
  rlni_fork *fork = find_fork(forks, stream);
  return fork ? &fork->clock : NULL;
}

static rlni_range *find_event(const rlni_forks *forks, rln_event event) {
  return rlni_ranges_find(&forks->events, (uintptr_t)event, (uintptr_t)event + 1);
}

static void mark_awaited(rlni_forks *forks, rlni_range *mark) {
  forks->unawaited -= mark->flags & UNAWAITED;
  mark->flags = 0;
}

bool rlni_forks_include(const rlni_forks *forks, rln_stream stream) {
  return find_fork(forks, stream) != NULL;
}

void rlni_forks_launch(rlni_forks *forks, rln_stream stream) {
  rlni_fork *fork = find_fork(forks, stream);
  if (fork) fork->clock.seen[fork - forks->streams.items]++;
}

const rlni_fork_fault *rlni_forks_record(rlni_forks *forks, rln_event event, rln_stream stream) {
  const rlni_clock *clock = clock_of(forks, stream);
  if (!clock) return &RECORDED_OUTSIDE;
  rlni_range *mark = find_event(forks, event);
  if (!mark) {
    if (!RLNI_RESERVE(forks->clocks, 1)) return &NO_MEMORY;
    const rlni_range fresh = {(uintptr_t)event, (uintptr_t)event + 1, forks->clocks.count++, 0};
    mark = rlni_ranges_add(&forks->events, fresh, false);
    if (!mark) return &NO_MEMORY;
  }
  mark_awaited(forks, mark);
  mark->flags = UNAWAITED;
  forks->unawaited++;
  forks->clocks.items[mark->value] = *clock;
  return NULL;
}

const rlni_fork_fault *rlni_forks_wait(rlni_forks *forks, rln_stream stream, rln_event event) {
  rlni_range *mark = find_event(forks, event);
  if (!mark) return &WAITS_FOR_OUTSIDE;
  mark_awaited(forks, mark);
  if (!clock_of(forks, stream)) {
    if (forks->streams.count == RLNI_MAX_FORKS) return &TOO_MANY;
    if (!RLNI_PUSH(forks->streams, (rlni_fork){.stream = stream})) return &NO_MEMORY;
    rlni_forks_launch(forks, stream);
  }
  rlni_clock *clock = clock_of(forks, stream);
  const rlni_clock *other = &forks->clocks.items[mark->value];
  for (size_t i = 0; i < forks->streams.count; i++) {
    if (clock->seen[i] < other->seen[i]) clock->seen[i] = other->seen[i];
  }
  return NULL;
}

void rlni_forks_forget(rlni_forks *forks, rln_event event) {
  rlni_range *mark = find_event(forks, event);
  if (!mark) return;
  mark_awaited(forks, mark);
  rlni_ranges_remove(&forks->events, mark);
}

const rlni_fork_fault *rlni_forks_finish(rlni_forks *forks) {
  const rlni_fork_fault *fault = NULL;
  if (forks->unawaited) {
    fault = &NEVER_AWAITED;
  }
  for (size_t i = 0; i < forks->streams.count; i++) {
    if (forks->origin_clock.seen[i] < forks->streams.items[i].clock.seen[i]) {
      fault = &NEVER_JOINED;
    }
  }
  free(forks->streams.items);
  free(forks->clocks.items);
  rlni_ranges_clear(&forks->events);
  *forks = (rlni_forks){.origin = forks->origin};
  return fault;
}
