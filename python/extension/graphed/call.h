/* One call of a graphed function, from its arguments to its result. */
#ifndef RLNP_GRAPHED_CALL_H
#define RLNP_GRAPHED_CALL_H

#include "graphed/arguments.h"
#include "graphed/cache.h"
#include "graphed/capture.h"
#include "graphed/guards.h"
#include "tensor/placeholder.h"

/* What is the same for every call of one function. The objects are owned. */
typedef struct {
  PyObject *function;
  PyObject
      *wrapped;     /* its WrappedFunction, which makes the observer of a watched or recorded run */
  PyObject *key;    /* a function of the arguments whose value is added to the key, or NULL */
  PyObject *module; /* the PyTorch module that the function is or belongs to, or NULL */
  rlnp_guards *guards; /* NULL if it has none */
  rlnp_cache *cache;
  /* Borrowed: the function whose router takes the calls that need autograd. It is NULL in a call
   * that the router has made, and if there can be no router. */
  PyObject *routable;
  PyObject *refusal;  /* borrowed: why the router wants this call to run eagerly, or NULL */
  rln_device device;  /* type 0 if none was given */
  bool has_tvms_form; /* the first argument is not in the key, and the first call captures */
} rlnp_callee;

typedef struct rlnp_call {
  const rlnp_callee *callee;
  PyObject *const *args;
  Py_ssize_t count;
  PyObject *keywords;
  struct rlnp_call *outer;
  rln_device device;
  uint8_t observed_runs; /* only a precapture has more than one */
  bool is_uncopied;      /* because of guards, the tensors are keyed where they are */
  bool has_scope;        /* the call has made the framework's stream current */

  /* These are owned, or NULL. */
  PyObject *framework; /* the adapter that entered the call */
  rlnp_capture *capture;
  PyObject *observer;
  PyObject *value;     /* of the last run whose work took effect, or else of the recording */
  PyObject *copier;    /* a warm-up's plan, if `value` is not for the caller to keep */
  PyObject *delivered; /* the value that a graph gave */

  rlnp_placeholders placeholders;     /* of the run that is under way */
  const rlni_expression *expressions; /* of the graph that is being replayed, or NULL */

  /* For copies.c. The fields after the first are set only if that has tensors in it. */
  rlni_copied_list copied;
  size_t copied_words, last_copied_leaf;
  bool copies_need_adapter; /* some are neither NumPy's arrays nor our own tensors */
  PyObject *buffers;        /* a tuple of objects over their buffers, or NULL until it is needed */
  PyObject *replaced;       /* likewise: the arguments with those in place, from replace_tensors */

  rlnp_guards *guards; /* the callee's, once `lookup` has been made; otherwise NULL */
  rlnp_guard_lookup lookup;

  rlnp_arguments arguments;
} rlnp_call;

/* The thread's innermost call. */
#define rlnp_current_call (rlni_thread.front_end_call)

/* The call whose function is being watched or recorded on this thread just now, or NULL. */
rlnp_call *rlnp_observed_call(void);

/* `flags` are those of an rlni_request. */
PyObject *rlnp_call_run(const rlnp_callee *callee, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords, unsigned flags);

/* Hands the call to the router of `callee->routable`. */
PyObject *rlnp_call_route(const rlnp_callee *callee, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords, unsigned flags);

RLNI_INLINE Py_ssize_t rlnp_keyword_count(const rlnp_call *call) {
  return call->keywords ? PyTuple_GET_SIZE(call->keywords) : 0;
}

#endif
