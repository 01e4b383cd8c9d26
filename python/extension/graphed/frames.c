#include <patchlevel.h>

#if PY_VERSION_HEX >= 0x030b0000
#define Py_BUILD_CORE_MODULE /* The interpreter's own headers ask for this. */
#endif
#include "frames.h"

#if !RLNP_KNOWS_FRAMES

PyObject *rlnp_frame_slot(PyFrameObject *Py_UNUSED(frame), Py_ssize_t Py_UNUSED(index)) {
  return NULL;
}
PyObject *rlnp_frame_function(PyFrameObject *Py_UNUSED(frame)) { return NULL; }
PyObject *rlnp_frame_globals(PyFrameObject *Py_UNUSED(frame)) { return NULL; }
bool rlnp_frame_has_ended(PyFrameObject *Py_UNUSED(frame)) { return true; }

#elif PY_VERSION_HEX < 0x030b0000
#include <frameobject.h>

PyObject *rlnp_frame_slot(PyFrameObject *frame, Py_ssize_t index) {
  return frame->f_localsplus[index];
}
PyObject *rlnp_frame_function(PyFrameObject *Py_UNUSED(frame)) { return NULL; }
PyObject *rlnp_frame_globals(PyFrameObject *frame) { return frame->f_globals; }
bool rlnp_frame_has_ended(PyFrameObject *frame) { return frame->f_state > FRAME_EXECUTING; }
int rlnp_frame_instruction(PyFrameObject *frame) { return frame->f_lasti; }

#else
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wsign-compare"
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#endif

PyObject *rlnp_frame_slot(PyFrameObject *frame, Py_ssize_t index) {
#if PY_VERSION_HEX >= 0x030e0000
  const _PyStackRef reference = frame->f_frame->localsplus[index];
  return PyStackRef_IsNull(reference) ? NULL : PyStackRef_AsPyObjectBorrow(reference);
#else
  return frame->f_frame->localsplus[index];
#endif
}

PyObject *rlnp_frame_function(PyFrameObject *frame) {
#if PY_VERSION_HEX >= 0x030e0000
  return PyStackRef_AsPyObjectBorrow(frame->f_frame->f_funcobj);
#elif PY_VERSION_HEX >= 0x030c0000
  return frame->f_frame->f_funcobj;
#else
  return (PyObject *)frame->f_frame->f_func;
#endif
}

PyObject *rlnp_frame_globals(PyFrameObject *frame) { return frame->f_frame->f_globals; }

/* A frame object that outlives its call takes over the call's storage. */
bool rlnp_frame_has_ended(PyFrameObject *frame) {
  return frame->f_frame->owner == FRAME_OWNED_BY_FRAME_OBJECT;
}

#if PY_VERSION_HEX < 0x030c0000
int rlnp_frame_instruction(PyFrameObject *frame) {
  return _PyInterpreterFrame_LASTI(frame->f_frame);
}
#endif
#endif

#if PY_VERSION_HEX < 0x030c0000
void rlnp_frame_trace_instructions(PyFrameObject *frame, bool on) {
  frame->f_trace_opcodes = (char)on;
}
#endif
