#include "backends/opencl/commands.h"

#include <stdlib.h>

enum { KERNEL_BYTES = 512 }; /* an estimate of the driver's share of one launch */

static void drop_memory(void *memory) { CL(clReleaseMemObject)(memory); }
static void drop_sampler(void *sampler) { CL(clReleaseSampler)(sampler); }
static void drop_kernel(void *kernel) { CL(clReleaseKernel)(kernel); }

static bool keeps(const rlni_cl_commands *list, const void *handle) {
  return rlni_ranges_find(&list->held, (uintptr_t)handle, (uintptr_t)handle + 1) != NULL;
}

rln_status rlni_cl_commands_keep(rlni_cl_commands *list, void *handle, rlni_cl_handle kind) {
  if (keeps(list, handle)) return RLN_OK;
  if (!RLNI_RESERVE(list->holds, 1)) return RLN_OUT_OF_MEMORY;
  const bool sampler = kind == RLNI_CL_SAMPLER;
  RLNI_TRY(sampler ? CL_CHECK(clRetainSampler, handle) : CL_CHECK(clRetainMemObject, handle));
  list->holds.items[list->holds.count++] =
      (rlni_hold){handle, sampler ? drop_sampler : drop_memory};
  const rlni_range range = {(uintptr_t)handle, (uintptr_t)handle + 1, 0, 0};
  return rlni_ranges_add(&list->held, range, false) ? RLN_OK : RLN_OUT_OF_MEMORY;
}

void *rlni_cl_argument_handle(const rlni_cl_argument *argument, rlni_cl_handle *out_kind) {
  const bool word = argument->kind == RLNI_CL_VALUE && argument->size == sizeof argument->word;
  *out_kind = word ? rlni_cl_loaded_layer->classify(argument->word) : RLNI_CL_NO_HANDLE;
  return *out_kind == RLNI_CL_MEMORY || *out_kind == RLNI_CL_SAMPLER ? argument->word : NULL;
}

uint32_t rlni_cl_conversion(const rlni_uses *uses, cl_kernel kernel, cl_uint index,
                            const rlni_cl_argument *argument) {
  const uint32_t conversion = rlni_uses_find_argument(uses, kernel, index);
  if (!conversion || argument->kind != RLNI_CL_VALUE) return 0;
  const rlni_expression *set = &uses->expressions.items[conversion - 1];
  const bool is_still_set = argument->size == set->dtype.bits / 8U &&
                            !memcmp((const void *)&argument->word, &set->value, argument->size);
  return is_still_set ? conversion : 0;
}

/* We clone by hand because clCloneKernel needs OpenCL 2.1, and PoCL's crashes on a NULL buffer. */
static rln_status clone_kernel(rlni_cl_commands *list, cl_kernel *kernel,
                               const rlni_cl_kernel_state *state, const char *name,
                               const rlni_uses *uses) {
  if (!RLNI_RESERVE(list->holds, 1)) return RLN_OUT_OF_MEMORY;
  cl_program program;
  RLNI_TRY(CL_ASK(clGetKernelInfo, *kernel, CL_KERNEL_PROGRAM, &program));
  cl_int code;
  cl_kernel clone = CL(clCreateKernel)(program, name, &code);
  RLNI_TRY(rlni_cl_check(code, "clCreateKernel"));
  list->holds.items[list->holds.count++] = (rlni_hold){clone, drop_kernel};
  for (cl_uint i = 0; i < state->count; i++) {
    const rlni_cl_argument *argument = &state->arguments[i];
    RLNI_TRY(CL_CHECK(clSetKernelArg, clone, i, argument->size, rlni_cl_argument_value(argument)));
    rlni_cl_handle kind;
    const uint32_t conversion = rlni_cl_conversion(uses, *kernel, i, argument);
    const void *handle = conversion ? NULL : rlni_cl_argument_handle(argument, &kind);
    if (!conversion && !handle) continue;
    const uint64_t value = (uintptr_t)argument->word;
    const rlni_cl_variable variable = {clone, i,          (cl_uint)argument->size,       value,
                                       value, conversion, handle && !keeps(list, handle)};
    if (!RLNI_PUSH(list->variables, variable)) return RLN_OUT_OF_MEMORY;
  }
  *kernel = clone;
  return RLN_OK;
}

rln_status rlni_cl_commands_add(rlni_cl_commands *list, const rlni_cl_command *command,
                                const rlni_cl_kernel_state *state, const char *kernel_name,
                                const rlni_uses *uses) {
  rlni_cl_command step = *command;
  if (step.kind == RLNI_CL_LAUNCH) {
    RLNI_TRY(clone_kernel(list, &step.launch.kernel, state, kernel_name, uses));
  }
  return RLNI_PUSH(list->steps, step) ? RLN_OK : RLN_OUT_OF_MEMORY;
}

static void note_handle(rlni_uses *uses, void *word) {
  const uintptr_t handle = *(uintptr_t *)word;
  rlni_uses_patch(uses, (rlni_patch){word, .span = {handle, handle + 1}});
}

void rlni_cl_commands_note_words(rlni_cl_commands *list, rlni_uses *uses) {
  for (size_t i = 0; i < list->variables.count; i++) {
    rlni_cl_variable *each = &list->variables.items[i];
    if (each->conversion) {
      rlni_uses_patch(uses, (rlni_patch){&each->value, .conversion = each->conversion});
    } else {
      note_handle(uses, &each->value);
    }
  }
  for (size_t i = 0; i < list->steps.count; i++) {
    rlni_cl_command *step = &list->steps.items[i];
    if (step->kind == RLNI_CL_FILL) {
      note_handle(uses, (void *)&step->fill.to);
    } else if (step->kind != RLNI_CL_LAUNCH) {
      note_handle(uses, (void *)&step->copy.to);
      note_handle(uses, (void *)&step->copy.from);
    }
  }
}

size_t rlni_cl_commands_bytes(const rlni_cl_commands *list) {
  return list->steps.capacity * sizeof *list->steps.items + list->steps.count * KERNEL_BYTES +
         list->variables.capacity * sizeof *list->variables.items +
         list->holds.capacity * sizeof *list->holds.items;
}

void rlni_cl_commands_clear(rlni_cl_commands *list) {
  rlni_holds_drop(&list->holds);
  rlni_ranges_clear(&list->held);
  free(list->variables.items);
  free(list->steps.items);
  *list = (rlni_cl_commands){0};
}

static rln_status enqueue(const rlni_cl_command *step, cl_command_queue queue) {
  switch (step->kind) {
    case RLNI_CL_LAUNCH:
      return CL_CHECK(clEnqueueNDRangeKernel, queue, step->launch.kernel, step->launch.dimensions,
                      step->launch.offset, step->launch.global,
                      step->launch.has_local ? step->launch.local : NULL, 0, NULL, NULL);
    case RLNI_CL_COPY:
      return CL_CHECK(clEnqueueCopyBuffer, queue, step->copy.from, step->copy.to,
                      step->copy.from_origin[0], step->copy.to_origin[0], step->copy.region[0], 0,
                      NULL, NULL);
    case RLNI_CL_COPY_BOX:
      return CL_CHECK(clEnqueueCopyBufferRect, queue, step->copy.from, step->copy.to,
                      step->copy.from_origin, step->copy.to_origin, step->copy.region,
                      step->copy.from_pitch[0], step->copy.from_pitch[1], step->copy.to_pitch[0],
                      step->copy.to_pitch[1], 0, NULL, NULL);
    default:
      return CL_CHECK(clEnqueueFillBuffer, queue, step->fill.to, step->fill.pattern,
                      step->fill.pattern_size, step->fill.offset, step->fill.size, 0, NULL, NULL);
  }
}

static rln_status is_unordered(cl_command_queue queue, bool *out_unordered) {
  cl_ulong properties;
  RLNI_TRY(CL_ASK(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, &properties));
  *out_unordered = properties & RLNI_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
  return RLN_OK;
}

static rln_status barrier_if(bool unordered, cl_command_queue queue) {
  return unordered ? CL_CHECK(clEnqueueBarrierWithWaitList, queue, 0, NULL, NULL) : RLN_OK;
}

rln_status rlni_cl_order(cl_command_queue queue) {
  bool unordered;
  RLNI_TRY(is_unordered(queue, &unordered));
  return barrier_if(unordered, queue);
}

static rln_status run(const rlni_cl_command *steps, size_t count, cl_command_queue queue) {
  bool unordered;
  RLNI_TRY(is_unordered(queue, &unordered));
  for (size_t i = 0; i < count; i++) {
    RLNI_TRY(barrier_if(unordered, queue));
    RLNI_TRY(enqueue(&steps[i], queue));
  }
  return barrier_if(unordered, queue);
}

rln_status rlni_cl_command_run(const rlni_cl_command *command, cl_command_queue queue) {
  return run(command, 1, queue);
}

rln_status rlni_cl_commands_run(const rlni_cl_commands *list, cl_command_queue queue) {
  for (size_t i = 0; i < list->variables.count; i++) {
    rlni_cl_variable *each = &list->variables.items[i];
    if (each->value == each->last_set && !each->is_borrowed) continue;
    RLNI_TRY(CL_CHECK(clSetKernelArg, each->kernel, each->index, each->size, &each->value));
    /* A buffer that a replay has bound is not kept alive either. */
    each->is_borrowed = !each->conversion;
    each->last_set = each->value;
  }
  return run(list->steps.items, list->steps.count, queue);
}
