/* Errors and ownership, between the interpreter and the library. The GIL is held unless stated. */
#ifndef RLNP_BRIDGE_H
#define RLNP_BRIDGE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "frontend.h"

/* Raises the thread's last error, as the exception that it came from if any. Returns NULL. */
PyObject *rlnp_raise(rln_status status);

/* Moves the raised exception into the thread's error. One that is not an Exception (Ctrl-C, an
 * exit, a cancelled task) gives RLN_CANCELLED. */
rln_status rlnp_fail(void);

/* A new counted object that holds `object`; any thread may release it, with or without the GIL.
 * NULL, with an exception, on failure. */
rln_object *rlnp_own(PyObject *object);

/* The objects that one owner holds through the library, so that it can show them to the garbage
 * collector. It starts as zeros. The GIL is needed for it. */
typedef struct {
  struct rlnp_holder *first;
} rlnp_holders;

/* As rlnp_own, for an object that is used only while the owner of `holders` is. */
rln_object *rlnp_own_among(PyObject *object, rlnp_holders *holders);
int rlnp_holders_traverse(const rlnp_holders *holders, visitproc visit, void *arg);

/* For an owner that is ending. The objects stay held. */
void rlnp_holders_leave(rlnp_holders *holders);

/* What such an object holds, borrowed; NULL for any other object, or none. */
PyObject *rlnp_owned(const rln_object *object);

/* Py_DECREF as a `drop` callback: for any thread, with or without the GIL. */
void rlnp_drop(void *object);

/* rln_object_release as a `drop` callback. */
void rlnp_release_object(void *object);

/* Call these around a callback from the library, which may have released the GIL or be on a thread
 * of its own. The first returns false if the interpreter has ended. */
bool rlnp_enter(PyGILState_STATE *out_state);
void rlnp_leave(PyGILState_STATE state);

/* Forgets the exception that rlnp_fail kept, once it is known that nobody will raise it. */
void rlnp_forget_error(void);

/* Says that a kernel might now call Python from another thread, so kernels must always release the
 * GIL. */
void rlnp_expect_callbacks(void);

/* Whether the interpreter is shutting down, or has. Needs no GIL. */
bool rlnp_finalizing(void);

/* An attribute of a module of the package, which is imported when first needed. */
PyObject *rlnp_import(const char *module, const char *name);

/* As getattr, but NULL without an exception if there is no such attribute. */
PyObject *rlnp_optional_attribute(PyObject *object, const char *name);

/* Gives `type`, or the base of it, that a C extension defines under this name, or else NULL. */
PyTypeObject *rlnp_ancestor(PyTypeObject *type, const char *name);

/* Whether `object` is Python's bool or NumPy's, which before 2.3 can pass for an int. */
bool rlnp_is_bool(PyObject *object);

/* Whether `object` is a ctypes.c_void_p. Never imports ctypes. */
bool rlnp_void_pointer_read(PyObject *object, void **out_pointer);

/* UTF-8 text that `object` owns; NULL, with an exception about `what`, unless it is a str without
 * a NUL. */
const char *rlnp_text(PyObject *object, const char *what);

/* The library's text as a str. A name that was cut short may not be valid UTF-8. */
PyObject *rlnp_decode(const char *text);

/* A str as UTF-8 bytes. Users' names can be in it, and need not be valid Unicode. */
PyObject *rlnp_encode(PyObject *text);

/* The same, cut to fit a buffer. It gives -1, with an exception, on failure. */
int rlnp_write_text(PyObject *text, char *out_text, size_t capacity);

PyObject *rlnp_tuple_of(PyObject *const *items, Py_ssize_t count);

RLNI_INLINE PyObject *rlnp_or_none(PyObject *object) { return object ? object : Py_None; }

/* Sorts a vectorcall's arguments into `out`, in the order of `names`, which ends in NULL. They are
 * borrowed, and one that was not given is NULL. The first `required` must be given. */
int rlnp_parse(const char *function, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
               const char *const *names, int required, PyObject **out);

/* For a method table: a function with another signature than PyCFunction's. */
#define RLNP_METHOD(function) ((PyCFunction)(void (*)(void))(function))

RLNI_INLINE PyObject *rlnp_none_or_raise(rln_status status) {
  return status == RLN_OK ? Py_NewRef(Py_None) : rlnp_raise(status);
}

int rlnp_bridge_init(PyObject *module);

#endif
