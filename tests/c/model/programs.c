/* Operands are used from their start, since on OpenCL they are handles. */
#include "programs.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "harness.h"
#include "relaunch/control.h"

unsigned below(unsigned *seed, unsigned limit) { return (unsigned)rand_r(seed) % limit; }

void make_programs(machine *self, unsigned *seed) {
  static const step_kind kinds[] = {FILL, FILL, COPY, COPY, ROTATE, ROTATE, UPDATE, UPDATE,
                                    FORK, FORK, NEST, NEST, BREAK,  BREAK,  FILL,   BRANCH};
  for (unsigned i = 0; i < PROGRAMS; i++) {
    program *made = &self->programs[i];
    made->step_count = 1 + below(seed, MAX_STEPS);
    for (unsigned j = 0; j < made->step_count; j++) {
      step *next = &made->steps[j];
      next->kind = below(seed, 50) ? kinds[below(seed, RLNI_COUNT(kinds))] : SYNCHRONIZE;
      next->first = below(seed, OPERANDS);
      next->callee = i ? below(seed, i) : 0;
      if (next->kind == NEST && !i) next->kind = COPY;
      /* Only the CPU has kernels that need no compiler. */
      if (next->kind == UPDATE && self->device.type != RLN_DEVICE_CPU) next->kind = ROTATE;
    }
  }
}

static invocation for_step(const invocation *call, const step *next) {
  invocation part = {call->machine, next->callee, .length = call->length, .scalar = call->scalar,
                     .element = call->element};
  for (unsigned i = 0; i < OPERANDS; i++) {
    part.operands[i] = call->operands[(next->first + i) % OPERANDS];
  }
  return part;
}

typedef struct {
  uint32_t *x;
  const uint32_t *y;
  uint32_t length, scalar;
} update_args;

static void update(void *pointer) {
  const update_args *args = pointer;
  for (uint32_t i = 0; i < args->length; i++)
    args->x[i] += args->x[i] * 2 + args->y[i] + args->scalar;
}

static void update_typed(uint32_t *x, const uint32_t *y, uint32_t length, const uint32_t *scalar) {
  update(&(update_args){x, y, length, *scalar});
}

rln_object *new_update_kernel(void) {
  rln_object *kernel;
  OK(rln_kernel_from_c(
      "void update(uint32_t *x, const uint32_t *y, uint32_t length, const uint32_t *scalar)",
      (void (*)(void))update_typed, NULL, &kernel));
  return kernel;
}

/* A branch's flag is the scalar, or else the start of the first operand. */
static bool tests_scalar(const invocation *part) { return part->program % 2; }

void run_on_host(const invocation *call, unsigned steps) {
  const program *code = &call->machine->programs[call->program];
  const size_t size = call->length * sizeof(uint32_t);
  for (unsigned i = 0; i < steps && i < code->step_count; i++) {
    const invocation part = for_step(call, &code->steps[i]);
    uint32_t *x = part.operands[0], *y = part.operands[1], *z = part.operands[2], old[WORDS];
    step_kind kind = code->steps[i].kind;
    if (kind == BRANCH) kind = (tests_scalar(&part) ? part.scalar : x[0]) ? ROTATE : FILL;
    memcpy(old, x, size);
    if (kind == NEST) run_on_host(&part, MAX_STEPS);
    if (kind == COPY || kind == FORK || kind == ROTATE) memmove(x, y, size);
    if (kind == FORK || kind == ROTATE) memmove(y, z, size);
    if (kind == ROTATE) memcpy(z, old, size);
    for (uint32_t j = 0; j < part.length; j++) {
      if (kind == FILL) x[j] = j ? part.program : part.scalar;
      if (kind == UPDATE) x[j] = 3 * x[j] + y[j] + part.scalar;
      if (kind == BREAK) x[j] = 4 * x[j] + part.scalar;
    }
  }
}

static void release(void *object) { rln_object_release(object); }

static rln_status allocate(const invocation *part, void **out_spare) {
  rln_object *owner;
  RLNI_TRY(rln_alloc(part->machine->device, WORDS * sizeof(uint32_t), out_spare, &owner));
  const rln_status status = rln_capture_hold(owner, release);
  if (status != RLN_OK) release(owner);
  return status;
}

/* Operands that overlap go through a temporary, so the launches depend on how they overlap. */
static rln_status copy(const invocation *part, rln_stream stream, void *to, const void *from) {
  const rln_device device = part->machine->device;
  const size_t size = part->length * sizeof(uint32_t);
  if (to == from) return RLN_OK;
  if ((uintptr_t)to - (uintptr_t)from < size || (uintptr_t)from - (uintptr_t)to < size) {
    void *spare;
    RLNI_TRY(allocate(part, &spare));
    RLNI_TRY(rln_copy(device, stream, spare, from, size));
    from = spare;
  }
  return rln_copy(device, stream, to, from, size);
}

static rln_status fill(const invocation *part, rln_stream stream) {
  const rln_device device = part->machine->device;
  void *x = part->operands[0];
  RLNI_TRY(rln_fill(device, stream, x, &part->program, sizeof(uint32_t), part->length));
  return part->element ? rln_copy(device, stream, x, part->element, sizeof(uint32_t))
                       : rln_fill(device, stream, x, &part->scalar, sizeof(uint32_t), 1);
}

static rln_status rotate(const invocation *part, rln_stream stream) {
  const rln_device device = part->machine->device;
  const size_t size = part->length * sizeof(uint32_t);
  void *spare;
  RLNI_TRY(allocate(part, &spare));
  RLNI_TRY(rln_copy(device, stream, spare, part->operands[0], size));
  RLNI_TRY(copy(part, stream, part->operands[0], part->operands[1]));
  RLNI_TRY(copy(part, stream, part->operands[1], part->operands[2]));
  return rln_copy(device, stream, part->operands[2], spare, size);
}

static rln_tensor tensor_of(const invocation *call, const void *data, int64_t *length) {
  return (rln_tensor){(void *)data, call->machine->device, 1, .dtype = {RLN_DTYPE_UINT, 32, 1},
                      .shape = length};
}

static rln_status launch_update(const invocation *part, rln_stream stream) {
  if (!part->element) {
    const update_args args = {part->operands[0], part->operands[1], part->length, part->scalar};
    return rln_launch_host(stream, update, &args, sizeof args);
  }
  int64_t length = part->length, one = 1;
  rln_tensor x = tensor_of(part, part->operands[0], &length),
             y = tensor_of(part, part->operands[1], &length),
             scalar = tensor_of(part, part->element, &one);
  const rln_value args[] = {{RLN_TYPE_TENSOR_POINTER, .as.pointer = &x},
                            {RLN_TYPE_TENSOR_POINTER, .as.pointer = &y},
                            {RLN_TYPE_INT, .as.integer = length},
                            {RLN_TYPE_TENSOR_POINTER, .as.pointer = &scalar}};
  return rln_function_call(part->machine->typed_update, args, RLNI_COUNT(args), NULL);
}

static rln_status when_set(void *part, rln_stream stream) { return rotate(part, stream); }
static rln_status when_clear(void *part, rln_stream stream) { return fill(part, stream); }

static rln_status branch(const invocation *part, rln_stream stream) {
  if (tests_scalar(part) && !part->element) {
    return part->scalar ? rotate(part, stream) : fill(part, stream);
  }
  const rln_tensor flag = {tests_scalar(part) ? (void *)part->element : part->operands[0],
                           part->machine->device, .dtype = {RLN_DTYPE_INT, 32, 1}};
  return rln_cond(&flag, NULL, when_set, when_clear, (void *)part);
}

static rln_status copy_aside(const invocation *part, rln_stream stream) {
  const machine *self = part->machine;
  RLNI_TRY(rln_event_record(self->device, self->event, stream));
  RLNI_TRY(rln_stream_wait_event(self->device, self->side, self->event));
  RLNI_TRY(copy(part, self->side, part->operands[0], part->operands[1]));
  RLNI_TRY(rln_event_record(self->device, self->event, self->side));
  return rln_stream_wait_event(self->device, stream, self->event);
}

static rln_status fork_and_join(const invocation *part, rln_stream stream) {
  const rln_status status = copy_aside(part, stream);
  if (status == RLN_OK) return copy(part, stream, part->operands[1], part->operands[2]);
  /* A temporary is held only for the call's own stream, which the side has not joined. */
  rln_stream_synchronize(part->machine->device, part->machine->side);
  return status;
}

static rln_status update_through_host(void *context, rln_stream stream) {
  const invocation *part = context;
  uint32_t words[WORDS], scalar = part->scalar;
  const size_t size = part->length * sizeof *words;
  if (part->element) {
    RLNI_TRY(rln_download(part->machine->device, stream, &scalar, part->element, sizeof scalar));
  }
  RLNI_TRY(rln_download(part->machine->device, stream, words, part->operands[0], size));
  update(&(update_args){words, words, part->length, scalar});
  return rln_upload(part->machine->device, stream, part->operands[0], words, size);
}

static rln_status launch_step(step_kind kind, const invocation *part, rln_stream stream) {
  const rln_device device = part->machine->device;
  void *const *operands = part->operands;
  invocation *kept;
  switch (kind) {
    case FILL:
      return fill(part, stream);
    case COPY:
      return copy(part, stream, operands[0], operands[1]);
    case ROTATE:
      return rotate(part, stream);
    case UPDATE:
      return launch_update(part, stream);
    case FORK:
      return fork_and_join(part, stream);
    case BRANCH:
      return branch(part, stream);
    case NEST:
      return run_on_device(part, false);
    case BREAK:
      kept = malloc(sizeof *kept);
      if (!kept) return RLN_OUT_OF_MEMORY;
      *kept = *part;
      return rln_capture_break(device, "update", update_through_host, kept, free);
    default:
      return rln_stream_synchronize(device, stream);
  }
}

static rln_status body(void *context, rln_stream stream) {
  const invocation *call = context;
  const program *code = &call->machine->programs[call->program];
  for (unsigned i = 0; i < code->step_count; i++) {
    const fault_kind fault = i == call->fault_step ? call->fault : NO_FAULT;
    if (fault == REFUSES) rln_capture_refuse("injected");
    if (fault == FAILS_THERE) return INJECTED;
    if (fault == IS_CANCELLED) return RLN_CANCELLED;
    const invocation part = for_step(call, &code->steps[i]);
    RLNI_TRY(launch_step(code->steps[i].kind, &part, stream));
  }
  return RLN_OK;
}

static rln_status typed_body(void *context, rln_stream stream, const rln_argument *arguments) {
  invocation call = *(const invocation *)context;
  const rln_argument *scalar = &arguments[OPERANDS];
  if (!call.element && scalar->type == RLN_ARGUMENT_TENSOR) call.element = scalar->as.tensor->data;
  if (call.element) call.scalar = 0; /* only the work may read it */
  return body(&call, stream);
}

static rln_status call_typed(const invocation *call, bool precaptures) {
  int64_t length = call->length;
  rln_tensor tensors[OPERANDS];
  rln_argument arguments[OPERANDS + 2];
  for (int i = 0; i < OPERANDS; i++) {
    tensors[i] = tensor_of(call, call->operands[i], &length);
    arguments[i] = (rln_argument){RLN_ARGUMENT_TENSOR, .as.tensor = &tensors[i]};
  }
  arguments[OPERANDS] = (rln_argument){RLN_ARGUMENT_INTEGER, .as.integer = call->scalar};
  arguments[OPERANDS + 1] = (rln_argument){RLN_ARGUMENT_WORD, .as.word = (uintptr_t)call->element};
  const uint32_t flags = call->flags | (precaptures ? RLN_CALL_PRECAPTURE : 0);
  const rln_typed_call typed = {sizeof typed,  flags,     call->machine->device,
                                call->program, arguments, RLNI_COUNT(arguments)};
  return rln_cache_call(call->machine->caches[call->program % 2], &typed, typed_body, (void *)call,
                        NULL);
}

rln_status run_on_device(const invocation *call, bool precaptures) {
  const machine *self = call->machine;
  if (self->typed_update) return call_typed(call, precaptures);
  const uint64_t words[] = {(uintptr_t)call->operands[0], (uintptr_t)call->operands[1],
                            self->omitted == OMIT_ADDRESS ? 0 : (uintptr_t)call->operands[2],
                            self->omitted == OMIT_LENGTH ? 0 : call->length,
                            self->omitted == OMIT_SCALAR ? 0 : call->scalar};
  const uint64_t id = self->omitted == OMIT_PROGRAM ? 0 : call->program;
  const rln_call key = {sizeof key, call->flags, self->device, id, words, RLNI_COUNT(words)};
  return (precaptures ? rln_cache_precapture : rln_cache_run)(self->caches[call->program % 2], &key,
                                                              body, (void *)call, NULL);
}
