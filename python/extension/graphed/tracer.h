/* _core.Tracer: shows a listener the operands of the instructions that a watched run executes.
 *
 * The listener, in relaunch._graphed.guards, gives each code object a table of probes. A probe
 * names the frame's slots that an instruction is about to use, and the listener's method that gets
 * them. Most instructions work on the run's own objects, and are filtered out here. */
#ifndef RLNP_GRAPHED_TRACER_H
#define RLNP_GRAPHED_TRACER_H

#include "runtime/bridge.h"

extern RLNI_HIDDEN PyTypeObject rlnp_tracer_type;

/* The callbacks for sys.monitoring, which replaces the trace function from Python 3.12 on. Both
 * take a code object and an offset. */
PyObject *rlnp_tracer_on_start(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *rlnp_tracer_on_instruction(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
