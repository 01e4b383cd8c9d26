/* What every call passes through: the lock, counts, injected failures, start-up and fork. */
#include <pthread.h>
#include <stdio.h>

#include "driver/model.h"

struct driver driver;
_Thread_local struct thread this_thread;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static long waiting_threads;
static bool initialized, forked, logs_errors;

/* The entry past the last call stands for any call. */
static struct {
  long uses, uses_until_failure;
  CUresult failure;
} accounts[CALL_COUNT + 1];
static int failures_fired;

void driver_lock(void) { pthread_mutex_lock(&lock); }

void driver_unlock(void) { pthread_mutex_unlock(&lock); }

void driver_wait(void) {
  ++waiting_threads;
  pthread_cond_wait(&progress, &lock);
  --waiting_threads;
}

void driver_wake(void) {
  if (waiting_threads) pthread_cond_broadcast(&progress);
}

void callback_enter(void) {
  this_thread.in_callback = true;
  driver_unlock();
}

void callback_leave(void) {
  driver_lock();
  this_thread.in_callback = false;
}

void driver_fault(const char *culprit, const char *what) {
  fprintf(stderr, "stand-in: illegal address: %s %s\n", culprit, what);
  driver.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
}

void driver_break(const char *what) {
  fprintf(stderr, "stand-in: %s\n", what);
  driver.sticky_error = CUDA_ERROR_LAUNCH_FAILED;
}

static void after_fork_in_child(void) {
  /* GUESS(fork-child): in a child forked after cuInit, calls give 3, cuInit included. */
  forked = initialized;
  waiting_threads = 0;
  driver_unlock();
}

__attribute__((constructor)) static void set_up(void) {
  logs_errors = getenv("STANDIN_LOG") != NULL;
  pthread_atfork(driver_lock, driver_unlock, after_fork_in_child);
}

static CUresult count_use(size_t account) {
  ++accounts[account].uses;
  if (!accounts[account].uses_until_failure || --accounts[account].uses_until_failure) {
    return CUDA_SUCCESS;
  }
  ++failures_fired;
  return accounts[account].failure;
}

struct call call_begin(enum call_id id, unsigned flags) {
  driver_lock();
  if (!this_thread.id) this_thread.id = ++driver.last_id;
  CUresult error = count_use(id), error_of_any = count_use(CALL_COUNT);
  if (!error) error = error_of_any;
  if (!(flags & CALL_BEFORE_INIT)) {
    if (!initialized || forked) return (struct call){id, CUDA_ERROR_NOT_INITIALIZED, false};
    if (this_thread.in_callback) return (struct call){id, CUDA_ERROR_NOT_PERMITTED, false};
  }
  /* GUESS(sticky-reach): after a fault, allocation and streams give it too; device queries work. */
  if (!error && !(flags & CALL_IGNORES_STICKY_ERROR)) error = driver.sticky_error;
  this_thread.per_thread_default = flags & CALL_PER_THREAD_STREAM;
  this_thread.failing = error != CUDA_SUCCESS;
  return (struct call){id, error, !error || (flags & CALL_GIVES_BACK)};
}

CUresult call_end(struct call call, CUresult status) {
  if (!this_thread.in_callback && !forked) {
    if (this_thread.backlog.stream) {
      mark_wait(this_thread.backlog);
      mark_move(&this_thread.backlog, (struct mark){0});
    }
    user_objects_run_destructors();
  }
  driver_unlock();
  if (call.forced_error) status = call.forced_error;
  if (status && logs_errors) fprintf(stderr, "stand-in: %s: %d\n", call_names[call.id], status);
  return status;
}

CUresult call_not_modelled(const char *symbol) {
  fprintf(stderr, "stand-in: %s is not modelled\n", symbol);
  return CUDA_ERROR_NOT_SUPPORTED;
}

static int number_from_environment(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text && *text ? atoi(text) : otherwise;
}

int driver_version(void) { return number_from_environment("STANDIN_DRIVER_VERSION", CUDA_VERSION); }

CUresult model_cuInit(unsigned flags) {
  REQUIRE(!forked, NOT_INITIALIZED);
  REQUIRE(flags == 0, INVALID_VALUE);
  TRY((CUresult)number_from_environment("STANDIN_INIT_ERROR", 0));
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult model_cuDriverGetVersion(int *out_version) {
  REQUIRE(out_version, INVALID_VALUE);
  *out_version = driver_version();
  return CUDA_SUCCESS;
}

static const struct error_name *find_error(CUresult code) {
  const struct error_name *error = error_names;
  while (error->name && error->code != code) ++error;
  return error;
}

CUresult model_cuGetErrorName(CUresult code, const char **out_name) {
  REQUIRE(out_name && (*out_name = find_error(code)->name), INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult model_cuGetErrorString(CUresult code, const char **out_text) {
  REQUIRE(out_text && (*out_text = find_error(code)->text), INVALID_VALUE);
  return CUDA_SUCCESS;
}

/* PyTorch subscribes to the driver's log at start-up. This driver writes nothing to it. */
CUresult model_cuLogsRegisterCallback(CUlogsCallback callback, void *user_data,
                                      CUlogsCallbackHandle *out_handle) {
  REQUIRE(callback, INVALID_VALUE);
  CUlogsCallbackHandle handle = handle_open(KIND_LOG_CALLBACK, &driver);
  (void)user_data;
  if (out_handle) *out_handle = handle;
  return CUDA_SUCCESS;
}

CUresult model_cuLogsUnregisterCallback(CUlogsCallbackHandle handle) {
  REQUIRE(handle_find(KIND_LOG_CALLBACK, handle), INVALID_VALUE);
  handle_close(handle);
  return CUDA_SUCCESS;
}

static int compare_names(const void *name, const void *entry) {
  return strcmp(name, *(const char *const *)entry);
}

static enum call_id find_call(const char *name) {
  const char *const *entry = bsearch(name, call_names, CALL_COUNT, sizeof *entry, compare_names);
  return entry ? (enum call_id)(entry - call_names) : CALL_COUNT;
}

static any_fn find_procedure(enum call_id id, int version, bool per_thread) {
  for (const struct procedure *row = procedures; row->address; ++row) {
    if (row->id == id && row->per_thread == per_thread && row->version <= version) {
      return row->address;
    }
  }
  return per_thread ? find_procedure(id, version, false) : NULL;
}

CUresult model_cuGetProcAddress_v2(const char *name, void **out_address, int version,
                                   cuuint64_t flags, CUdriverProcAddressQueryResult *out_result) {
  REQUIRE(name && out_address, INVALID_VALUE);
  *out_address = NULL;
  REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, INVALID_VALUE);
  REQUIRE(version <= driver_version(), INVALID_VALUE);
  enum call_id id = find_call(name);
  any_fn address =
      find_procedure(id, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  memcpy(out_address, &address, sizeof address);
  if (out_result) {
    *out_result = address ? CU_GET_PROC_ADDRESS_SUCCESS
                  : find_procedure(id, driver_version(), false)
                      ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                      : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  /* GUESS(proc-too-old): a version older than the call gives success and NULL. */
  return CUDA_SUCCESS;
}

CUresult model_cuGetProcAddress(const char *name, void **out_address, int version,
                                cuuint64_t flags) {
  TRY(model_cuGetProcAddress_v2(name, out_address, version, flags, NULL));
  return *out_address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static size_t account_of(const char *call) {
  if (!call) return CALL_COUNT;
  if (find_call(call) == CALL_COUNT) die("not the base name of a driver call", call);
  return find_call(call);
}

static long read_locked(const long *counter) {
  driver_lock();
  long value = *counter;
  driver_unlock();
  return value;
}

void standin_fail(const char *call, long nth, int code) {
  size_t account = account_of(call);
  driver_lock();
  accounts[account].uses_until_failure = nth > 0 ? nth : 0;
  accounts[account].failure = (CUresult)code;
  failures_fired = 0;
  driver_unlock();
}

void standin_fail_reset(void) {
  driver_lock();
  for (size_t i = 0; i <= CALL_COUNT; ++i) accounts[i].uses_until_failure = 0;
  failures_fired = 0;
  driver_unlock();
}

int standin_fail_fired(void) {
  driver_lock();
  int fired = failures_fired;
  driver_unlock();
  return fired;
}

long standin_calls(const char *call) { return read_locked(&accounts[account_of(call)].uses); }

long standin_kernels_run(void) { return read_locked(&driver.kernels_run); }

long standin_live(const char *kind) {
  static const char *const kinds[LIVE_END] = {"stream", "event",  "graph",
                                              "exec",   "memory", "capture"};
  long total = 0;
  for (int i = 0; i < LIVE_END; ++i) {
    if (kind && strcmp(kind, kinds[i]) == 0) return read_locked(&driver.live[i]);
    total += read_locked(&driver.live[i]);
  }
  if (kind) die("not a kind of object", kind);
  return total;
}

void standin_finish(void) {
  driver_lock();
  bool can_wait = !forked && !this_thread.in_callback;
  for (CUdevice device = 0; can_wait && device < DEVICE_COUNT; ++device) {
    context_finish(context_of_device(device));
  }
  driver_unlock();
}

void standin_drop_graph_launches(int drop) {
  driver_lock();
  driver.drops_graph_launches = drop;
  driver_unlock();
}

void standin_set_sticky_error(int code) {
  driver_lock();
  driver.sticky_error = (CUresult)code;
  driver_unlock();
}

int standin_sticky_error(void) {
  driver_lock();
  CUresult error = driver.sticky_error;
  driver_unlock();
  return (int)error;
}
