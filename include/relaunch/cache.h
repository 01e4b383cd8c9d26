/* The graph cache: runs a body eagerly once, captures it the second time, then replays it. */
#ifndef RELAUNCH_CACHE_H
#define RELAUNCH_CACHE_H

#include "relaunch/graph.h"
#include "relaunch/reason.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rln_cache rln_cache;
enum { RLN_MAX_KEY_WORDS = 1 << 16, RLN_MAX_GRAPHS = 1 << 20 };

enum { RLN_CACHE_STRICT = 1 }; /* fail, rather than run eagerly for any reason but warm-up */
enum { RLN_CAPTURE_THREAD_LOCAL = 0, RLN_CAPTURE_GLOBAL = 1, RLN_CAPTURE_RELAXED = 2 };

/* These are defined in call.h. */
typedef struct rln_parameter rln_parameter;
typedef struct rln_bucket rln_bucket;
typedef struct rln_bucket_dimension rln_bucket_dimension;

typedef struct {
  uint32_t struct_size, flags;
  uint32_t max_graphs;           /* 0: 256 */
  uint32_t check;                /* record every Nth hit again and compare; 0: RELAUNCH_CHECK */
  uint64_t max_bytes;            /* 0: no cap */
  uint32_t capture_mode;         /* CUDA's */
  uint32_t word_name_count;      /* how many of `word_names` there are */
  const char *const *word_names; /* what rln_cache_explain calls each word of a key; copied */
  const char *name;              /* for logs and profiles; copied */

  /* For rln_cache_call. All are copied. Give `parameters` or `word_names`, not both. */
  const rln_parameter *parameters;
  size_t parameter_count;
  const rln_bucket *buckets;
  size_t bucket_count;
  const rln_bucket_dimension *trim; /* the dimensions of results that lose their padding */
  size_t trim_count;
} rln_cache_options;

/* Capture on a stream of the library's, which is then the current one, and not on the caller's.
 * Back ends that run work as they record it (CPU, OpenCL) have no need to, and ignore it. */
enum { RLN_CALL_OWN_STREAM = 1 };

/* The simplest call, whose arguments are opaque words; call.h has typed ones. It is copied as the
 * key, and compared in full. Put in `words` all that the launches depend on: addresses, sizes and
 * the bits of scalars. */
typedef struct {
  uint32_t struct_size, flags;
  rln_device device;
  uint64_t id;
  const uint64_t *words;
  size_t word_count;
} rln_call;

enum {
  RLN_RAN_EAGERLY = 1, /* for a reason: see rln_cache_explain */
  RLN_RAN_WARM_UP = 2,
  RLN_RAN_CAPTURE = 3,
  RLN_RAN_REPLAY = 4,
  RLN_RAN_NESTED = 5, /* into a capture that was already open */
  RLN_RAN_CHECK = 6   /* a hit that check mode recorded again */
};

typedef struct {
  uint32_t struct_size; /* the caller sets this, and the library the rest */
  uint32_t how;
  rln_object *result; /* from rln_capture_set_result, or NULL; the caller releases it */
  /* Why the call ran eagerly, or what check mode found, the first time that the cache has this to
   * say; else NULL. Borrowed until the thread's next call into the library. */
  const char *notice;
  /* The code of that reason, on every call that has one, also when a strict cache fails. */
  rln_reason reason;
} rln_outcome;

/* One reason for which a cache has not replayed calls. */
typedef struct {
  uint32_t struct_size; /* the caller sets this, and the library the rest */
  rln_reason reason;
  uint64_t calls;   /* that ran eagerly, failed or were found stale for it */
  const char *text; /* borrowed until the cache ends */
} rln_refusal;

typedef struct {
  uint32_t struct_size, sealed;
  uint64_t calls; /* replays + captures + eager */
  uint64_t replays, captures, eager;
  uint64_t evictions;
  uint64_t failures;           /* captures that failed or were refused */
  uint64_t graphs, bytes;      /* held now */
  uint64_t checks, mismatches; /* of check mode; a check also counts as a replay */
} rln_stats;

/* Threads may share a cache, and call all of these at once. */

/* `options` (NULL: the defaults) is not kept. The caller owns the cache. Legal during capture. */
RLN_API rln_status rln_cache_create(const rln_cache_options *options, rln_cache **out_cache);

/* Gives up the caller's cache (or NULL), once no other thread uses it. Waits for replays under way.
 * Legal during capture: the graphs are then destroyed afterwards. */
RLN_API void rln_cache_destroy(rln_cache *cache);

/* Has the effect of one run of `body` on the device's current stream. The body launches its work
 * on the stream it is given, which is the current one. After a failed capture it may be run a
 * second time, eagerly, unless it returned RLN_CANCELLED. `context` is never kept, and
 * `out_outcome` may be NULL. During a capture, by anyone, the body runs into that capture. */
RLN_API rln_status rln_cache_run(rln_cache *cache, const rln_call *call, rln_body body,
                                 void *context, rln_outcome *out_outcome);

/* The same, and leaves the key captured: runs the body eagerly, then again to record it without
 * launching. The outcome's result is the first run's. */
RLN_API rln_status rln_cache_precapture(rln_cache *cache, const rln_call *call, rln_body body,
                                        void *context, rln_outcome *out_outcome);

/* Once sealed, only precapture adds graphs and none is evicted. Legal during capture. */
RLN_API void rln_cache_seal(rln_cache *cache);
RLN_API void rln_cache_unseal(rln_cache *cache);

/* Waits for replays under way, destroys every graph and buffer, and forgets every key. Keeps the
 * seal, the statistics and the cached allocations. An error during capture, or in a graph break. */
RLN_API rln_status rln_cache_clear(rln_cache *cache);

/* Calls `make` once for each index and device, outside any capture of ours, and keeps the object it
 * gives until the cache ends. The caller owns a reference to it. Legal during capture, if
 * `make` launches nothing. */
RLN_API rln_status rln_cache_allocation(rln_cache *cache, rln_device device, uint64_t index,
                                        rln_status (*make)(void *context, rln_object **out_object),
                                        void *context, rln_object **out_object);

/* Fills the caller's struct, whose `struct_size` is set. Legal during capture. */
RLN_API rln_status rln_cache_stats(rln_cache *cache, rln_stats *out_stats);

/* Fills the caller's struct with the reason at `index`, counting from 0 in the order in which the
 * cache first had them. RLN_NOT_FOUND past the last. Legal during capture. */
RLN_API rln_status rln_cache_refusal(rln_cache *cache, size_t index, rln_refusal *out_refusal);

/* Why calls were not replayed, in words; and the graphs in Graphviz's language. The caller frees
 * the text with free(). Legal during capture. */
RLN_API rln_status rln_cache_explain(rln_cache *cache, char **out_text);
RLN_API rln_status rln_cache_to_dot(rln_cache *cache, char **out_text);

#ifdef __cplusplus
}
#endif
#endif
