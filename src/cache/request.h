/* One call, as a front end hands it to a cache. */
#ifndef RLNI_CACHE_REQUEST_H
#define RLNI_CACHE_REQUEST_H

#include "relaunch/cache.h"
#include "watch/expressions.h"
#include "watch/refusal.h"

struct rlni_capture;
struct rlni_entry;

/* What a front end adds to a call. Each function may be NULL, and gets the body's context. */
typedef struct {
  /* Watch the warm-up and the capture for host code, and compare the two. */
  bool watches;

  /* Comes before each run that is watched or recorded. It may choose how the run is recorded. */
  rln_status (*prepare)(void *context, struct rlni_capture *capture);

  /* Takes a graph's result, in place of the outcome, while no other replay can touch it. If `how`
   * is RLNI_RAN_PRECAPTURE the graph has not run, so its result holds no values yet. */
  rln_status (*deliver)(void *context, rln_object *result, uint32_t how, rln_stream stream);

  /* Comes before a graph is launched or delivered, if it has expressions or makes new results. The
   * first have this call's values. The hook makes the second, and sets their addresses; but
   * `out_results` is NULL if the work has been done already, as it was recorded. */
  rln_status (*bind)(void *context, rln_object *result, const rlni_expression *expressions,
                     uint64_t *out_results);

  rlni_annotate annotate;

  /* These two are for a key whose id stands for the values of guards, and they may be called under
   * the lock. The first says that a strict cache should run the call eagerly after all. If no graph
   * has these values, the second gives the id that had the latest ones, and otherwise 0. */
  bool (*excuses)(void *context, rln_reason reason);
  uint64_t (*latest_id)(void *context);
} rlni_hooks;

enum { RLNI_RAN_PRECAPTURE = 100 };

enum {
  RLNI_PRECAPTURE = 1,
  /* TVM's form: the first call of a key is a precapture, unless the cache is sealed or full. */
  RLNI_PRECAPTURE_IF_NEW = 2,
  RLNI_DEVICE_IS_OPEN = 4 /* the driver has just said that the key's device is current */
};

/* What one graph may leave open, for a typed key. */
enum {
  RLNI_VARY_DECLARED = 1, /* dynamic scalars, and the tensors of parameters that move */
  RLNI_VARY_TENSORS = 2   /* any tensor */
};

/* Where one caller of a cache remembers its last hit on a long key. If that key has come twice in a
 * row, the next is compared with it before it is hashed. It starts as zeros. */
typedef struct {
  struct rlni_entry *_Atomic entry;
  _Atomic bool has_repeated;
} rlni_last_hit;

typedef struct {
  rln_cache *cache;
  const rln_call *key; /* has been checked */
  unsigned flags;
  const rlni_hooks *hooks;
  rln_body body;
  void *context;
  rln_outcome *outcome;        /* starts as zeros */
  const rlni_refusal *refusal; /* if not NULL, the call runs eagerly for this reason */
  rlni_last_hit *last_hit;     /* optional */
  unsigned varies;
} rlni_request;

/* Has the effect of one run of the body: a hit, or else a miss. */
rln_status rlni_cache_serve(const rlni_request *request);

#endif
