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

enum {
  RLN_CACHE_STRICT = 1, /* fail, rather than run eagerly for any reason but warm-up */
  /* For launches that change on every call. The body always runs, and the arguments are no part of
   * the key: each device and id has one executable, which each call's recording updates in place.
   * On the CPU and OpenCL the body just runs, even if the cache is strict. */
  RLN_CACHE_UPDATE = 2
};
enum { RLN_CAPTURE_THREAD_LOCAL = 0, RLN_CAPTURE_GLOBAL = 1, RLN_CAPTURE_RELAXED = 2 };

/* These are defined in call.h. */
typedef struct rln_parameter rln_parameter;
typedef struct rln_bucket rln_bucket;
typedef struct rln_bucket_dimension rln_bucket_dimension;

typedef struct {
  uint32_t struct_size, flags;
  uint32_t max_graphs;      /* 0 means 256 */
  uint32_t check;           /* record every Nth hit again and compare; 0 reads RELAUNCH_CHECK */
  uint64_t max_bytes;       /* 0 means no cap */
  uint32_t capture_mode;    /* one of RLN_CAPTURE_*; only CUDA uses it */
  uint32_t word_name_count; /* how many of `word_names` there are */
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

/* Captures on a stream that the library owns, and not on the caller's. That stream is current while
 * the body runs. The CPU and OpenCL ignore this, since they run work as they record it. */
enum { RLN_CALL_OWN_STREAM = 1 };

/* The simplest call, whose arguments are opaque words; call.h has typed ones. The device, the id
 * and the words are the key, which is copied and compared in full. Put in `words` everything that
 * the launches depend on: addresses, sizes and the bits of scalars. */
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
  RLN_RAN_CHECK = 6,  /* a hit that check mode recorded again */
  RLN_RAN_UPDATE = 7  /* recorded, and launched by an updated executable; counts as a replay */
};

typedef struct {
  uint32_t struct_size; /* the caller sets this, and the library the rest */
  uint32_t how;
  rln_object *result; /* from rln_capture_set_result, or NULL; the caller releases it */
  /* Says why the call ran eagerly, or what check mode found. It is NULL unless this is the first
   * call with that reason. The text is borrowed until the thread's next call into the library. */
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

/* Gives up the caller's cache, which may be NULL. No other thread may still be using it. Waits for
 * replays under way. Legal during capture, in which case the graphs are destroyed afterwards. */
RLN_API void rln_cache_destroy(rln_cache *cache);

/* Has the effect of one run of `body` on the device's current stream. The body launches its work
 * on the stream it is given, which is the current one. After a failed capture it may be run a
 * second time, eagerly, unless it returned RLN_CANCELLED. `context` is never kept, and
 * `out_outcome` may be NULL. During a capture, by anyone, the body runs into that capture. */
RLN_API rln_status rln_cache_run(rln_cache *cache, const rln_call *call, rln_body body,
                                 void *context, rln_outcome *out_outcome);

/* Like rln_cache_run, but also leaves the key captured. It runs the body eagerly, and then runs it
 * again to record it without launching anything. The outcome has the first run's result. */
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

/* The first says in words why calls were not replayed, and the second draws the graphs in
 * Graphviz's language. The caller frees the text with free(). Legal during capture. */
RLN_API rln_status rln_cache_explain(rln_cache *cache, char **out_text);
RLN_API rln_status rln_cache_to_dot(rln_cache *cache, char **out_text);

#ifdef __cplusplus
}
#endif
#endif
