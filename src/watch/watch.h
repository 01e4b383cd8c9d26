/* Follows the memory that a run uses, in order to notice host code, which a replay would skip.
 *
 * Host memory is hashed before and after each launch that uses it, so a change between two launches
 * is the host's. Memory that the run makes is filled with a pattern, so if it holds anything else
 * when a launch first uses it, the host wrote that. */
#ifndef RLNI_WATCH_WATCH_H
#define RLNI_WATCH_WATCH_H

#include "base/holds.h"
#include "base/tensor.h"
#include "base/thread.h"
#include "watch/memory.h"
#include "watch/trace.h"
#include "watch/uses.h"

/* What a run launched and touched. It outlives the run, as part of the graph. */
typedef struct {
  rlni_trace trace;                /* of the launches that went through the library */
  rlni_ranges temporaries;         /* the memory that the run made */
  RLNI_VECTOR(rlni_range) outside; /* other host memory that a warm-up used, and holds */
  rlni_holds holds;
  uint64_t bytes;
} rlni_footprint;

void rlni_footprint_clear(rlni_footprint *footprint);

/* Every watched or recorded run has one, which traces its launches and classifies its memory. It
 * looks for host code only after rlni_watch_begin. */
typedef struct {
  rlni_footprint *footprint;
  rlni_verdict *verdict;
  bool recording; /* the run is a capture, and not a warm-up */
  rlni_uses uses; /* outlive rlni_watch_end */

  bool looks_for_host_code;
  bool hashes; /* false once a change in memory could no longer be blamed on the host */
  rlni_ranges arguments, guarded, hashed;
  rlni_ranges copied_by_breaks;
  rlni_holds run_holds;         /* are dropped when the run ends */
  rln_object *descriptions[32]; /* of arguments, by address, for launches to share; in run_holds */
  uint64_t budget, kernels_elsewhere, temporaries_used;
} rlni_watch;

/* A host kernel of another thread may write the memory that is hashed here, and such a change
 * proves nothing. So while any run is watched, those kernels are counted. */
extern RLNI_HIDDEN _Atomic uint32_t rlni_watched_runs;
extern RLNI_HIDDEN _Atomic uint64_t rlni_kernels_elsewhere;
RLNI_INLINE void rlni_watch_count_kernel(void) {
  if (RLNI_UNLIKELY(RLNI_LOAD(rlni_watched_runs)) && !rlni_thread.capture) rlni_kernels_elsewhere++;
}

/* Starts to look for host code. `hashes` says that the run is on the host and that no earlier work
 * is still writing. `warm_up` is the footprint of this key's warm-up, or NULL. */
void rlni_watch_begin(rlni_watch *watch, bool hashes, const rlni_footprint *warm_up);
void rlni_watch_end(rlni_watch *watch);

/* Declares an argument, before the body runs. `name` is copied, and reads as in "argument 'x'".
 * Arguments that overlap are of one `group`, which is numbered alike in every run. */
void rlni_watch_argument(rlni_watch *watch, rlni_span span, bool on_host, const char *name,
                         size_t group);

/* Declares memory from outside that the front end finds again, and keeps alive, in each call. The
 * graph then does not hold it, so it goes when the program drops it. */
void rlni_watch_guarded(rlni_watch *watch, rlni_span span);

/* Whether this is memory from outside that nothing but the graph would keep alive. */
bool rlni_watch_must_keep(const rlni_watch *watch, rlni_span span);

/* Declares memory that the run has just made. `flags` are RLNI_NEW_*. */
void rlni_watch_new(rlni_watch *watch, rlni_span span, unsigned flags);

rlni_memory_kind rlni_watch_classify(const rlni_watch *watch, rlni_span span);

/* Each adds argument `position` to the launch that was just admitted. `owner` may be NULL, and is
 * held for as long as the memory is needed. */
rlni_memory_kind rlni_watch_use(rlni_watch *watch, uint32_t position, rlni_span span, bool on_host,
                                rln_object *owner);
void rlni_watch_tensor(rlni_watch *watch, uint32_t position, const rln_tensor *tensor,
                       rln_object *owner);
void rlni_watch_scalar(rlni_watch *watch, uint32_t position, rlni_trace_kind kind, uint64_t bits);
/* `conversion` is that of a dynamic scalar, whose value is `bits` in this run. */
void rlni_watch_dynamic(rlni_watch *watch, uint32_t position, rlni_trace_kind kind, uint64_t bits,
                        uint32_t conversion);

/* A break has returned this memory, which others can see too. A replay works on a copy of it, so
 * the run is refused if a host kernel may write to it from now on. */
void rlni_watch_forbid_writes(rlni_watch *watch, rlni_span span);

/* The launch may have written `span` by now; or, if it is only `queued`, may do so at any time. */
void rlni_watch_written(rlni_watch *watch, rlni_span span, bool queued);

/* Retains `object`, which may be NULL, in `holds`. If that fails, so does the recording. */
void rlni_watch_keep(rlni_watch *watch, rlni_holds *holds, rln_object *object);

/* Pause before code that may change any memory, such as a graph break, and resume after it. */
void rlni_watch_pause(rlni_watch *watch);
void rlni_watch_resume(rlni_watch *watch);

/* For a launch that takes a bare address, and so may write anywhere. */
void rlni_watch_stop_hashing(rlni_watch *watch);

/* For one that may also keep any address where we cannot find it, so that no tensor can move. */
void rlni_watch_lose_track(rlni_watch *watch);

#endif
