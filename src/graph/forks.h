/* Follows forks and joins for back ends whose driver does not. Their graphs replay in the order of
 * issue, which is right only if all the work was forked from the origin and joined to it. */
#ifndef RLNI_GRAPH_FORKS_H
#define RLNI_GRAPH_FORKS_H

#include "base/containers.h"
#include "relaunch/graph.h"
#include "relaunch/reason.h"

enum { RLNI_MAX_FORKS = 64 };

/* How much of each forked stream's work is known to come before. */
typedef struct {
  uint32_t seen[RLNI_MAX_FORKS];
} rlni_clock;

typedef struct {
  rln_stream stream;
  rlni_clock clock;
} rlni_fork;

typedef struct {
  rln_stream origin;
  rlni_clock origin_clock;
  RLNI_VECTOR(rlni_fork) streams;
  RLNI_VECTOR(rlni_clock) clocks;
  rlni_ranges events; /* each event's address, with the index of its clock */
  size_t unawaited;
} rlni_forks;

bool rlni_forks_include(const rlni_forks *forks, rln_stream stream);
void rlni_forks_launch(rlni_forks *forks, rln_stream stream);

typedef struct {
  rln_reason reason;
  const char *text;
} rlni_fork_fault;

/* Each gives NULL, or why the capture is refused. Finishing also leaves `forks` empty. */
const rlni_fork_fault *rlni_forks_record(rlni_forks *forks, rln_event event, rln_stream stream);
const rlni_fork_fault *rlni_forks_wait(rlni_forks *forks, rln_stream stream, rln_event event);
const rlni_fork_fault *rlni_forks_finish(rlni_forks *forks);
void rlni_forks_forget(rlni_forks *forks, rln_event event);

#endif
