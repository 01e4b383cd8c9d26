/* The front end for typed calls from C, and so from C++ and Rust. */
#include "cache/cache.h"
#include "cache/outcome.h"
#include "graph/element.h"

enum { INLINE_WORDS = 128 };
enum { KNOWN_FLAGS = RLN_CALL_OWN_STREAM | RLN_CALL_PRECAPTURE };

typedef struct {
  const rln_typed_call *call;
  rln_typed_body body;
  void *context;
  const rlni_parameters *parameters;
  rln_device device;
  rlni_copied_list copied;
  const rlni_capture *capture; /* that the cache has begun for this call, or NULL */
} typed_run;

static bool is_dynamic(const rlni_parameters *parameters, size_t index) {
  return RLNI_UNLIKELY(parameters->has_dynamic) && index < parameters->count &&
         (parameters->items[index].flags & RLN_PARAMETER_DYNAMIC);
}

static rln_dtype element_dtype(const rlni_cache_parameter *parameter,
                               const rln_argument *argument) {
  const uint8_t code = argument->type == RLN_ARGUMENT_REAL ? RLN_DTYPE_FLOAT : RLN_DTYPE_INT;
  return parameter->dtype.bits ? parameter->dtype : (rln_dtype){code, 64, 1};
}

static rln_status add_dynamic(rlni_call *words, const rlni_cache_parameter *parameter,
                              const rln_argument *argument, size_t index) {
  const bool is_real = argument->type == RLN_ARGUMENT_REAL;
  if (is_real ? element_dtype(parameter, argument).code != RLN_DTYPE_FLOAT
              : argument->type != RLN_ARGUMENT_INTEGER) {
    return rlni_fail(RLN_TYPE_MISMATCH, "argument %zu is dynamic, so it must be %s", index + 1,
                     is_real ? "an integer, as its dtype is" : "an integer or a real");
  }
  /* Checked here, a bad value is not held against the key, as a body's failure would be. */
  if (!is_real && parameter->dtype.bits) {
    uint64_t bits;
    const rln_value number = {RLN_TYPE_INT, .as.integer = argument->as.integer};
    RLNI_TRY(rlni_element_encode(parameter->dtype, &number, (uint32_t)index + 1, &bits));
  }
  return rlni_call_add_scalar(words, is_real ? RLNI_REAL : RLNI_INTEGER, RLNI_LABEL_DYNAMIC,
                              argument->as.word);
}

static rln_status add_argument(rlni_call *words, const rlni_parameters *parameters,
                               const rln_argument *argument, size_t index) {
  static const rlni_kind SCALARS[] = {[RLN_ARGUMENT_WORD] = RLNI_WORD,
                                      [RLN_ARGUMENT_INTEGER] = RLNI_INTEGER,
                                      [RLN_ARGUMENT_REAL] = RLNI_REAL};
  const bool is_tensor = argument->type == RLN_ARGUMENT_TENSOR;
  const char *fault = argument->type > RLN_ARGUMENT_TENSOR                  ? "has an unknown type"
                      : argument->flags & ~(uint32_t)RLN_ARGUMENT_READ_ONLY ? "has unknown flags"
                      : is_tensor && !argument->as.tensor                   ? "is a NULL tensor"
                                                                            : NULL;
  if (RLNI_UNLIKELY(fault)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "argument %zu %s", index + 1, fault);
  }
  if (is_dynamic(parameters, index)) {
    return add_dynamic(words, &parameters->items[index], argument, index);
  }
  if (is_tensor) return rlni_call_add_tensor(words, argument->as.tensor, argument->flags, 0);
  if (argument->type == RLN_ARGUMENT_NONE) return rlni_call_add_header(words, RLNI_NONE, 0, 0);
  return rlni_call_add_scalar(words, SCALARS[argument->type], 0, argument->as.word);
}

static rln_device device_of(const rln_typed_call *call) {
  if (call->device.type || call->device.id) return call->device;
  for (size_t i = 0; i < call->argument_count; i++) {
    if (call->arguments[i].type != RLN_ARGUMENT_TENSOR) continue;
    const rln_device device = call->arguments[i].as.tensor->device;
    if (!rlni_device_has(device, RLNI_DEVICE_IS_HOST | RLNI_DEVICE_IS_PINNED)) return device;
  }
  return RLNI_CPU;
}

static rln_status note_capture(void *context, rlni_capture *capture) {
  ((typed_run *)context)->capture = capture;
  return RLN_OK;
}

/* `elements` has room for a tensor at the index of each argument. */
static rln_status replace_dynamic(const typed_run *self, rln_argument *arguments,
                                  rln_tensor *elements) {
  const bool is_recorded = self->capture && self->capture == rlni_thread.capture;
  uint32_t input = 0;
  for (size_t i = 0; i < self->call->argument_count; i++) {
    if (!is_dynamic(self->parameters, i)) continue;
    const rln_value number = {
        arguments[i].type == RLN_ARGUMENT_REAL ? RLN_TYPE_FLOAT : RLN_TYPE_INT,
        .as.integer = arguments[i].as.integer};
    elements[i] = (rln_tensor){.device = self->device,
                               .dtype = element_dtype(&self->parameters->items[i], &arguments[i])};
    RLNI_TRY(rlni_element_of(self->device, elements[i].dtype, &number, is_recorded ? ++input : 0,
                             UINT32_MAX, (uint32_t)i + 1, &elements[i].data));
    arguments[i] =
        (rln_argument){RLN_ARGUMENT_TENSOR, RLN_ARGUMENT_READ_ONLY, .as.tensor = &elements[i]};
  }
  return RLN_OK;
}

static rln_status run_body(void *context, rln_stream stream) {
  const typed_run *self = context;
  const rln_typed_call *call = self->call;
  const size_t count = call->argument_count;
  if (!count || (!self->copied.count && !self->parameters->has_dynamic)) {
    return self->body(self->context, stream, call->arguments);
  }
  rln_argument *arguments = malloc(count * (sizeof(rln_argument) + sizeof(rln_tensor)));
  if (!arguments) return rlni_out_of_memory();
  memcpy(arguments, call->arguments, count * sizeof *arguments);
  for (size_t i = 0; i < self->copied.count; i++) {
    arguments[self->copied.items[i].parameter].as.tensor = &self->copied.items[i].buffer;
  }
  rln_status status = replace_dynamic(self, arguments, (rln_tensor *)(arguments + count));
  if (status == RLN_OK) status = self->body(self->context, stream, arguments);
  free(arguments);
  return status;
}

/* Each of these replaces `*result`, which the caller owns, if any of it has to be trimmed. */
static rln_status trim_result(rlni_copies *copies, rln_object **result, int depth);

static rln_status trim_tensor(rlni_copies *copies, rln_object **result) {
  const rln_value value = rln_value_of_object(*result);
  rln_tensor view = *rlni_tensor_of(&value);
  int64_t shape[RLN_MAX_DIMENSIONS], strides[RLN_MAX_DIMENSIONS];
  if ((uint32_t)view.ndim > RLN_MAX_DIMENSIONS) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a result has over %d dimensions", RLN_MAX_DIMENSIONS);
  }
  rlni_copies_note_result(copies, &view);
  for (int32_t i = 0; i < view.ndim; i++) shape[i] = view.shape[i];
  if (!view.strides) rlni_row_major_strides(shape, view.ndim, view.strides = strides);
  view.shape = shape;
  bool trimmed;
  RLNI_TRY(rlni_copies_trim(copies, 0, SIZE_MAX, shape, view.ndim, &trimmed));
  if (!trimmed) return RLN_OK;
  rln_object *part;
  RLNI_TRY(rln_tensor_wrap(&view, *result, rlni_object_drop, &part));
  *result = part;
  return RLN_OK;
}

static rln_status trim_array(rlni_copies *copies, rln_object **result, int depth) {
  const rln_value value = rln_value_of_object(*result), *items;
  size_t count, done = 0;
  RLNI_TRY(rln_value_to_array(&value, &items, &count));
  if (depth == RLN_MAX_ARRAY_DEPTH) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a result's arrays are nested more than %d deep", depth);
  }
  rln_value *trimmed = calloc(count + 1, sizeof *trimmed);
  if (!trimmed) return rlni_out_of_memory();
  rln_status status = RLN_OK;
  bool changed = false;
  for (; done < count && status == RLN_OK; done++) {
    trimmed[done] = items[done];
    if (items[done].type_index < RLN_TYPE_OBJECT) continue;
    rln_object_retain(items[done].as.object);
    status = trim_result(copies, &trimmed[done].as.object, depth + 1);
    changed |= trimmed[done].as.object != items[done].as.object;
  }
  rln_object *array = NULL;
  if (status == RLN_OK && changed) status = rln_array_create(trimmed, count, &array);
  while (done) rln_value_release(&trimmed[--done]);
  free(trimmed);
  if (array) {
    rln_object_release(*result);
    *result = array;
  }
  return status;
}

static rln_status trim_result(rlni_copies *copies, rln_object **result, int depth) {
  const int32_t type = *result ? (*result)->type_index : RLN_TYPE_NONE;
  if (type == RLN_TYPE_TENSOR) return trim_tensor(copies, result);
  return type == RLN_TYPE_ARRAY ? trim_array(copies, result, depth) : RLN_OK;
}

static rln_status serve(rln_cache *cache, typed_run *self, const rlni_call *words,
                        rln_device device, const rlni_refusal *refusal, rln_outcome *outcome) {
  static const rlni_hooks hooks = {.prepare = note_capture};
  const rln_typed_call *call = self->call;
  const rln_call key = rlni_call_key(words, device, call->id, call->flags & RLN_CALL_OWN_STREAM);
  const unsigned flags = call->flags & RLN_CALL_PRECAPTURE ? RLNI_PRECAPTURE : 0;
  const bool varies =
      (cache->parameters.has_moving || cache->parameters.has_dynamic) && !cache->updates;
  return rlni_cache_serve(&(rlni_request){cache, &key, flags, &hooks, run_body, self, outcome,
                                          refusal, NULL, varies ? RLNI_VARY_DECLARED : 0});
}

static rln_status serve_with_copies(rln_cache *cache, typed_run *self, rlni_call *words,
                                    rln_device device, rln_outcome *outcome) {
  static const rlni_copy_hooks no_hooks;
  rlni_copies *copies = &cache->copies;
  rlni_refusal refusal;
  RLNI_TRY(rlni_copies_begin(copies, words, device, &no_hooks, NULL, &self->copied, &refusal));
  if (!self->copied.count) {
    return serve(cache, self, words, device, refusal.reason ? &refusal : NULL, outcome);
  }
  rln_object_retain(&cache->header); /* the body may drop it */
  rln_status status = serve(cache, self, words, device, NULL, outcome);
  if (status == RLN_OK) status = trim_result(copies, &outcome->result, 0);
  if ((status = rlni_copies_end(copies, status)) != RLN_OK) {
    rln_object_release(outcome->result);
    outcome->result = NULL;
  }
  rln_object_release(&cache->header);
  return status;
}

static rln_status check_call(const rln_cache *cache, const rln_typed_call *call,
                             rln_typed_body body) {
  const char *missing = !cache ? "the cache" : !call ? "the call" : !body ? "the body" : NULL;
  if (missing) return rlni_fail(RLN_INVALID_ARGUMENT, "%s is NULL", missing);
  if (call->struct_size < sizeof *call) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "set struct_size in rln_typed_call");
  }
  if (call->flags & ~(uint32_t)KNOWN_FLAGS) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "unknown call flags 0x%x", call->flags);
  }
  if (call->arguments || !call->argument_count) return RLN_OK;
  return rlni_fail(RLN_INVALID_ARGUMENT, "the call's arguments are NULL");
}

rln_status rln_cache_call(rln_cache *cache, const rln_typed_call *call, rln_typed_body body,
                          void *context, rln_outcome *out_outcome) {
  if (!rlni_outcome_is_valid(out_outcome)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "set struct_size in rln_outcome");
  }
  uint64_t storage[INLINE_WORDS];
  rlni_call words;
  rlni_call_begin(&words, storage, INLINE_WORDS);
  rln_outcome outcome = {0};
  rln_status status = check_call(cache, call, body);
  for (size_t i = 0; status == RLN_OK && i < call->argument_count; i++) {
    status = add_argument(&words, &cache->parameters, &call->arguments[i], i);
  }
  if (status == RLN_OK) {
    typed_run self = {call, body, context, &cache->parameters, .device = device_of(call)};
    status = cache->parameters.has_copies
                 ? serve_with_copies(cache, &self, &words, self.device, &outcome)
                 : serve(cache, &self, &words, self.device, NULL, &outcome);
  }
  rlni_call_end(&words);
  rlni_outcome_hand_over(&outcome, out_outcome);
  return status;
}

rln_status rln_cache_bucket_for(rln_cache *cache, const char *bucket, int64_t size,
                                int64_t *out_size) {
  RLNI_REQUIRE(out_size);
  *out_size = 0;
  RLNI_REQUIRE(cache && bucket);
  size_t index;
  RLNI_TRY(rlni_bucket_find(&cache->parameters, bucket, &index));
  if (size < 0) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "%s must not be negative, and is %lld", bucket,
                     (long long)size);
  }
  const int64_t padded = rlni_bucket_round_up(&cache->parameters.buckets[index], size);
  if (padded < 0) return rlni_fail(RLN_LIMIT_EXCEEDED, "'%s' is above its largest bucket", bucket);
  *out_size = padded;
  return RLN_OK;
}
