#include "call.h"

#include "../device.h"
#include "cache/frontend.h"
#include "torch_mode.h"
#include "tvm/region.h"

/* Keeps our keys apart from those of the packed builtins, which may share a cache. */
static const uint64_t CALL_ID = UINT64_C(0x507974686f6e2121);

_Thread_local rlnp_call *rlnp_current_call;

rlnp_call *rlnp_observed_call(void) {
  rlnp_call *call = rlni_thread.capture ? rlnp_current_call : NULL;
  while (call && !(call->capture && rlnp_capture_is_active(call->capture))) call = call->outer;
  return call;
}

PyObject *rlnp_call_leaves(const rlnp_call *call) {
  PyObject *leaves = PyList_New((Py_ssize_t)call->key.leaf_count);
  for (size_t i = 0; leaves && i < call->key.leaf_count; i++) {
    PyList_SET_ITEM(leaves, i, Py_NewRef(call->key.leaves[i].object));
  }
  return leaves;
}

static Py_ssize_t keyword_count(const rlnp_call *call) {
  return call->keywords ? PyTuple_GET_SIZE(call->keywords) : 0;
}

typedef struct {
  char text[96];
} argument_name;

/* Empty for a position past the arguments. Runs no Python code. */
static argument_name name_of(const rlnp_call *call, uint32_t position) {
  argument_name out = {""};
  const Py_ssize_t index = position + call->site->has_tvms_form;
  if (index >= call->count + keyword_count(call)) return out;
  const Py_ssize_t named = PyTuple_GET_SIZE(call->site->names);
  PyObject *name = index >= call->count ? PyTuple_GET_ITEM(call->keywords, index - call->count)
                   : index < named      ? PyTuple_GET_ITEM(call->site->names, index)
                                        : NULL;
  if (!name) snprintf(out.text, sizeof out.text, "args[%zd]", index - named);
  size_t length = 0;
  for (Py_ssize_t i = 0; name && i < PyUnicode_GET_LENGTH(name) && length < 90; i++) {
    const Py_UCS4 code = PyUnicode_READ_CHAR(name, i);
    const int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out.text[length++] = (char)((tail ? 0xff80 >> tail : 0) | code >> 6 * tail);
    for (int left = tail; left--;) out.text[length++] = (char)(0x80 | (code >> 6 * left & 0x3f));
  }
  return out;
}

static void label(void *context, size_t word, char *out_text, size_t capacity) {
  const rlnp_call *call = context;
  const char *change;
  const uint32_t position = rlnp_key_locate(&call->key, word, &change);
  const argument_name name = name_of(call, position);
  if (*name.text) {
    snprintf(out_text, capacity, "argument '%s' %s", name.text, change);
  } else if (call->site->key && position == call->count + keyword_count(call)) {
    snprintf(out_text, capacity, "the value of key= changed");
  } else {
    snprintf(out_text, capacity, "the framework's autocast, grad or training mode changed");
  }
}

/* The arguments as a tuple and a dict, in a tuple. */
static PyObject *unpacked_arguments(const rlnp_call *call) {
  PyObject *args = PyTuple_New(call->count), *kwargs = args ? PyDict_New() : NULL;
  for (Py_ssize_t i = 0; args && i < call->count; i++) {
    PyTuple_SET_ITEM(args, i, Py_NewRef(call->args[i]));
  }
  for (Py_ssize_t i = 0; kwargs && i < keyword_count(call); i++) {
    PyObject *keyword = PyTuple_GET_ITEM(call->keywords, i);
    if (PyDict_SetItem(kwargs, keyword, call->args[call->count + i]) < 0) Py_CLEAR(kwargs);
  }
  return Py_BuildValue("NN", args, kwargs);
}

static PyObject *described_leaves(const rlnp_call *call) {
  PyObject *leaves = PyList_New((Py_ssize_t)call->key.leaf_count);
  for (size_t i = 0; leaves && i < call->key.leaf_count; i++) {
    const rlnp_leaf *leaf = &call->key.leaves[i];
    const argument_name name = name_of(call, leaf->position);
    PyObject *text = PyUnicode_DecodeUTF8(name.text, (Py_ssize_t)strlen(name.text), "replace");
    PyObject *item = Py_BuildValue("ONi", leaf->object, text, leaf->by_identity);
    PyList_SET_ITEM(leaves, i, item);
    if (!item) Py_CLEAR(leaves);
  }
  return leaves;
}

static void close_capture(rlnp_call *call) {
  if (call->capture) call->capture->capture = NULL;
  Py_CLEAR(call->capture);
  Py_CLEAR(call->observer);
}

static PyObject *or_none(PyObject *object) { return object ? object : Py_None; }

static rln_status prepare(void *context, rlni_capture *capture) {
  rlnp_call *call = context;
  close_capture(call);
  PyObject *notes = PyDict_New();
  capture->graph->notes = notes ? rlnp_own(notes) : NULL;
  Py_XDECREF(notes);
  if (!capture->graph->notes || !(call->capture = rlnp_capture_new(capture))) return rlnp_fail();
  PyObject *arguments = unpacked_arguments(call);
  PyObject *leaves = arguments ? described_leaves(call) : NULL;
  if (leaves) {
    call->capture->lent = true;
    call->observer =
        PyObject_CallFunctionObjArgs(call->site->observe, call->capture, or_none(call->framework),
                                     or_none(call->key.framework_values), arguments, leaves,
                                     or_none(rlnp_owned(capture->last_notes)), notes, NULL);
    call->capture->lent = false;
  }
  Py_XDECREF(arguments);
  Py_XDECREF(leaves);
  if (call->observer) return RLN_OK;
  close_capture(call);
  return rlnp_fail();
}

/* The observer gives the function's value, and the plan by which a replay makes its own. */
static rln_status run_observed(rlnp_call *call) {
  call->capture->lent = true;
  PyObject *pair = PyObject_CallNoArgs(call->observer);
  call->capture->lent = false;
  if (!pair) return rlnp_fail();
  const unsigned mode = call->capture->capture->mode;
  PyObject *plan = PyTuple_GET_ITEM(pair, 1);
  if ((mode & RLNI_RUN) || !call->value) {
    Py_XSETREF(call->value, Py_NewRef(PyTuple_GET_ITEM(pair, 0)));
  }
  rln_status status = RLN_OK;
  if (plan != Py_None && !(mode & RLNI_RECORD)) {
    Py_XSETREF(call->copier, Py_NewRef(plan));
  } else if (plan != Py_None) {
    rln_object *result = rlnp_own(plan);
    status = result ? rln_capture_set_result(result) : rlnp_fail();
    rln_object_release(result);
  }
  Py_DECREF(pair);
  return status;
}

static PyObject *call_through_framework(const rlnp_call *call) {
  PyObject *arguments = unpacked_arguments(call);
  if (!arguments) return NULL;
  PyObject *value = PyObject_CallMethod(
      call->framework, "call", "NOOO", rlnp_device_new(call->device), call->site->function,
      PyTuple_GET_ITEM(arguments, 0), PyTuple_GET_ITEM(arguments, 1));
  Py_DECREF(arguments);
  return value;
}

static rln_status body(void *context, rln_stream Py_UNUSED(stream)) {
  rlnp_call *call = context;
  if (call->capture && rlnp_capture_is_active(call->capture)) return run_observed(call);
  if (call->capture) {
    close_capture(call);
    rlnp_forget_error();
  }
  PyObject *value = call->framework ? call_through_framework(call)
                                    : PyObject_Vectorcall(call->site->function, call->args,
                                                          (size_t)call->count, call->keywords);
  Py_XSETREF(call->value, value);
  return value ? RLN_OK : rlnp_fail();
}

/* A plan is the index of a leaf, a tuple of one constant, or a function of the leaves. */
static PyObject *follow(const rlnp_call *call, PyObject *plan) {
  if (PyTuple_CheckExact(plan)) return Py_NewRef(PyTuple_GET_ITEM(plan, 0));
  if (PyLong_CheckExact(plan)) return Py_NewRef(call->key.leaves[PyLong_AsLong(plan)].object);
  PyObject *leaves = rlnp_call_leaves(call);
  PyObject *value = leaves ? PyObject_CallOneArg(plan, leaves) : NULL;
  Py_XDECREF(leaves);
  return value;
}

static void drop_when_reached(void *args) { rlnp_drop(*(PyObject **)args); }

/* A worker runs the replay later, and the graph does not keep the arguments alive. */
RLNI_COLD static rln_status hold_leaves(const rlnp_call *call, rln_stream stream) {
  PyObject *leaves = rlnp_call_leaves(call);
  if (leaves && rln_launch_host(stream, drop_when_reached, (const void *)&leaves,
                                sizeof(PyObject *)) == RLN_OK) {
    return RLN_OK;
  }
  PyErr_Clear();
  Py_XDECREF(leaves);
  return rln_stream_synchronize(call->device, stream);
}

RLNI_COLD static rln_status fill_outputs(const rlnp_call *call) {
  PyObject *done = PyObject_CallMethod(call->observer, "fill_outputs", NULL);
  Py_XDECREF(done);
  return done ? RLN_OK : rlnp_fail();
}

static rln_status deliver(void *context, rln_object *result, uint32_t how, rln_stream stream) {
  rlnp_call *call = context;
  if (RLNI_UNLIKELY(how == RLNI_RAN_PRECAPTURE)) {
    if (!call->site->has_tvms_form) return RLN_OK;
    RLNI_TRY(fill_outputs(call));
  }
  if (RLNI_UNLIKELY(stream && call->device.type == RLN_DEVICE_CPU && call->key.leaf_count)) {
    RLNI_TRY(hold_leaves(call, stream));
  }
  call->delivered = result ? follow(call, rlnp_owned(result)) : Py_NewRef(Py_None);
  return call->delivered ? RLN_OK : rlnp_fail();
}

static int add_arguments(rlnp_call *call) {
  const Py_ssize_t skipped = call->site->has_tvms_form;
  if (rlnp_key_add_all(&call->key, call->args + skipped, call->count - skipped) < 0) return -1;
  for (Py_ssize_t i = 0; i < keyword_count(call); i++) {
    PyObject *keyword = PyTuple_GET_ITEM(call->keywords, i);
    if (rlnp_key_add(&call->key, keyword, call->args[call->count + i]) < 0) return -1;
  }
  if (RLNI_UNLIKELY(call->site->key)) {
    PyObject *extra =
        PyObject_Vectorcall(call->site->key, call->args, (size_t)call->count, call->keywords);
    const int status = extra ? rlnp_key_add(&call->key, NULL, extra) : -1;
    Py_XDECREF(extra);
    if (status < 0) return -1;
  }
  return RLNI_UNLIKELY(call->site->module) ? rlnp_key_add(&call->key, NULL, call->site->module) : 0;
}

/* Borrowed. Once PyTorch is there, any function on CUDA may be running its operations. */
static int find_framework(const rlnp_call *call, PyObject **out_framework) {
  static PyObject *torch, *torch_name;
  *out_framework = call->key.framework;
  if (*out_framework || call->device.type != RLN_DEVICE_CUDA) return 0;
  if (!torch) {
    if (!torch_name && !(torch_name = PyUnicode_InternFromString("torch"))) return -1;
    PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), torch_name);
    if (!module || module == Py_None) return 0;
    if (!(torch = rlnp_import("relaunch._adapters.torch.adapter", "FRAMEWORK"))) return -1;
  }
  *out_framework = torch;
  return 0;
}

static PyObject *ask_framework(const rlnp_call *call, PyObject *framework) {
  static PyObject *method;
  if (!method && !(method = PyUnicode_InternFromString("enter"))) return NULL;
  PyObject *values = call->key.framework_values;
  PyObject *args[] = {framework,
                      call->device.type ? rlnp_device_new(call->device) : Py_NewRef(Py_None),
                      values ? Py_NewRef(values) : PyList_New(0)};
  PyObject *answer = args[1] && args[2] ? PyObject_VectorcallMethod(method, args, 3, NULL) : NULL;
  Py_XDECREF(args[1]);
  Py_XDECREF(args[2]);
  return answer;
}

/* 1 if it has begun a scope for the framework's stream. */
static int accept_framework(rlnp_call *call, PyObject *framework, rln_stream stream,
                            PyObject *mode) {
  call->framework = Py_NewRef(framework);
  if (rlnp_key_add(&call->key, NULL, mode) < 0) return -1;
  if (stream == rln_stream_current(call->device)) return 0;
  const rln_status begun = rln_scope_begin(call, call->device, stream);
  return begun == RLN_OK ? 1 : rlnp_raise(begun) ? 0 : -1;
}

/* Likewise. */
static int enter_framework(rlnp_call *call) {
  PyObject *framework;
  if (find_framework(call, &framework) < 0) return -1;
  if (!framework) return 0;
  rln_stream stream;
  long mode;
  int status = rlnp_torch_mode(framework, call->device, call->key.framework_values, &stream, &mode);
  if (status < 0) return -1;
  PyObject *answer = status ? PyLong_FromLong(mode) : ask_framework(call, framework);
  if (!answer) return -1;
  if (status) {
    status = accept_framework(call, framework, stream, answer);
  } else if (PyUnicode_Check(answer)) {
    Py_XSETREF(call->key.bypass, Py_NewRef(answer));
  } else if (answer != Py_None) {
    stream = PyLong_AsVoidPtr(PyTuple_GET_ITEM(answer, 1));
    status = PyErr_Occurred() || rlnp_device_read(PyTuple_GET_ITEM(answer, 0), &call->device) < 0
                 ? -1
                 : accept_framework(call, framework, stream, PyTuple_GET_ITEM(answer, 2));
  }
  Py_DECREF(answer);
  return status;
}

RLNI_COLD static int warn(const rlnp_call *call, const char *notice) {
  PyObject *text = PyUnicode_DecodeUTF8(notice, (Py_ssize_t)strlen(notice), "replace");
  PyObject *done = text ? PyObject_CallMethod(call->site->observe, "warn", "O", text) : NULL;
  Py_XDECREF(text);
  Py_XDECREF(done);
  return done ? 0 : -1;
}

RLNI_COLD static rln_status run_uncached(rlnp_call *call, rln_outcome *outcome) {
  PyObject *reason = PyUnicode_AsEncodedString(call->key.bypass, "utf-8", "backslashreplace");
  if (!reason) return rlnp_fail();
  const rln_status status = rlni_cache_bypass(call->site->cache, call->device,
                                              PyBytes_AS_STRING(reason), body, call, outcome);
  Py_DECREF(reason);
  return status;
}

static PyObject *run_keyed(rlnp_call *call, unsigned flags) {
  static const rlni_frontend frontend = {true, prepare, deliver, label};
  if (!call->device.type) call->device = (rln_device){RLN_DEVICE_CPU, 0};
  const rln_call key = {sizeof key, 0, call->device, CALL_ID, call->key.words, call->key.count};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  rlnp_current_call = call;
  const rln_status status =
      RLNI_UNLIKELY(call->key.bypass)
          ? run_uncached(call, &outcome)
          : rlni_cache_call(call->site->cache, &key, flags, &frontend, body, call, &outcome);
  rlnp_current_call = call->outer;
  if (RLNI_UNLIKELY(status != RLN_OK)) return rlnp_raise(status);
  if (RLNI_UNLIKELY(outcome.notice) && warn(call, outcome.notice) < 0) {
    rln_object_release(outcome.result);
    return NULL;
  }
  if (RLNI_LIKELY(call->delivered)) return Py_NewRef(call->delivered);
  rln_object_release(outcome.result);
  if (call->observer) rlnp_forget_error();
  return call->copier ? follow(call, call->copier) : Py_NewRef(or_none(call->value));
}

static bool has_tensor(const rlnp_key *key) {
  for (size_t i = 0; i < key->leaf_count; i++) {
    if (!key->leaves[i].by_identity) return true;
  }
  return false;
}

PyObject *rlnp_call_run(const rlnp_site *site, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords, unsigned flags, PyObject *bypass) {
  rlnp_call call; /* too large to clear on every hit */
  call.site = site;
  call.args = args;
  call.count = count;
  call.keywords = keywords;
  call.outer = rlnp_current_call;
  call.hooks_report = false;
  call.capture = NULL;
  call.framework = call.observer = call.value = call.copier = call.delivered = NULL;
  rlnp_key_open(&call.key);
  call.key.bypass = Py_XNewRef(bypass);

  int scope = add_arguments(&call);
  call.device = site->device.type ? site->device : call.key.device;
  if (RLNI_UNLIKELY(site->has_tvms_form) && !call.device.type && !has_tensor(&call.key)) {
    call.device = rlni_ambient_device();
  }
  if (!scope && RLNI_UNLIKELY(call.key.framework || call.device.type == RLN_DEVICE_CUDA)) {
    scope = enter_framework(&call);
  }
  PyObject *result = scope < 0 ? NULL : run_keyed(&call, flags);
  if (scope > 0) rln_scope_end(&call);

  if (RLNI_UNLIKELY(call.capture)) close_capture(&call);
  Py_XDECREF(call.framework);
  Py_XDECREF(call.value);
  Py_XDECREF(call.copier);
  Py_XDECREF(call.delivered);
  rlnp_key_close(&call.key);
  return result;
}
