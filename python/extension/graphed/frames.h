/* Looks into a running frame. This is the only code that knows how CPython lays one out. */
#ifndef RLNP_GRAPHED_FRAMES_H
#define RLNP_GRAPHED_FRAMES_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

/* A version that we have not seen may lay out its frames, or use its stack, in another way. */
#define RLNP_KNOWS_FRAMES (PY_VERSION_HEX < 0x030f0000)

/* A variable, a cell or an item of the value stack, which follow each other in that order. It is
 * borrowed, and may be NULL. The caller must know that the slot is in use. */
PyObject *rlnp_frame_slot(PyFrameObject *frame, Py_ssize_t index);

/* The function that the frame runs, borrowed. Python 3.10 does not keep it, and gives NULL. */
PyObject *rlnp_frame_function(PyFrameObject *frame);

/* Borrowed. */
PyObject *rlnp_frame_globals(PyFrameObject *frame);

/* Whether the frame of a function that is no generator has returned or raised. */
bool rlnp_frame_has_ended(PyFrameObject *frame);

#if PY_VERSION_HEX < 0x030c0000
/* The index of the instruction that is about to run. */
int rlnp_frame_instruction(PyFrameObject *frame);

/* Whether the thread's trace function is called for each instruction of this frame. */
void rlnp_frame_trace_instructions(PyFrameObject *frame, bool on);
#endif

#endif
