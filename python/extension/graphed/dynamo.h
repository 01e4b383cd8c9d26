/* Keeps torch.compile from tracing a graphed call that compiled code makes. */
#ifndef RLNP_GRAPHED_DYNAMO_H
#define RLNP_GRAPHED_DYNAMO_H

#include "runtime/bridge.h"

/* Whether any thread may be in compiled code. Dynamo then has its own way to evaluate frames. */
RLNI_INLINE bool rlnp_dynamo_may_trace(void) {
  static PyInterpreterState *interpreter;
  if (RLNI_UNLIKELY(!interpreter)) interpreter = PyInterpreterState_Get();
  return _PyInterpreterState_GetEvalFrameFunc(interpreter) != _PyEval_EvalFrameDefault;
}

/* Turns Dynamo off for this thread. Gives what rlnp_dynamo_resume takes, or NULL on failure. */
PyObject *rlnp_dynamo_pause(void);

/* Takes the reference to `paused`, and keeps the thread's exception. */
void rlnp_dynamo_resume(PyObject *paused);

#endif
