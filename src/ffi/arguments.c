/* Checks packed arguments against a C prototype, and turns them into machine words. */
#include <stdio.h>

#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/tensor.h"
#include "ffi/abi.h"
#include "ffi/signature.h"

typedef enum {
  FITS,
  WRONG_TYPE,
  OUT_OF_RANGE,
  WRONG_DTYPE,
  STRIDED,
  READ_ONLY,
  MISALIGNED
} verdict;

RLNI_INLINE bool is_integer(const rln_value *value) {
  return value->type_index == RLN_TYPE_INT || value->type_index == RLN_TYPE_BOOL;
}

RLNI_INLINE bool is_above_int64(const rln_value *value) {
  return value->as.integer < 0 && value->small_length == RLN_INT_IS_UNSIGNED;
}

/* An empty tensor needs no alignment. */
RLNI_COLD static bool is_misaligned(rln_dtype wanted, const rln_tensor *tensor) {
  const unsigned alignment = rlni_alignment_of(wanted);
  const rlni_span span = rlni_tensor_span(tensor);
  return alignment && span.begin != span.end &&
         ((uintptr_t)tensor->data + tensor->byte_offset) % alignment;
}

RLNI_INLINE verdict bind_tensor(const rlni_parameter *parameter, const rln_tensor *tensor,
                                bool read_only, uint64_t *out_word) {
  const rln_dtype dtype = tensor->dtype;
  *out_word = (uintptr_t)tensor->data + tensor->byte_offset;
  if (RLNI_UNLIKELY(rlni_dtype_word(dtype) != rlni_dtype_word(parameter->dtype))) {
    const bool alike =
        dtype.code <= RLN_DTYPE_UINT && dtype.bits == parameter->dtype.bits && dtype.lanes == 1;
    /* C has no type of under a byte, so elements that are packed are passed as their bytes. */
    const bool packed = dtype.bits < 8 && parameter->dtype.bits == 8 &&
                        (parameter->has_either_sign || parameter->dtype.code == RLN_DTYPE_UINT);
    if (parameter->dtype.bits && !(parameter->has_either_sign && alike) && !packed)
      return WRONG_DTYPE;
  }
  if (RLNI_UNLIKELY(*out_word & (dtype.bits / 8U - 1)) && is_misaligned(parameter->dtype, tensor)) {
    return MISALIGNED;
  }
  const bool one_row = tensor->ndim == 1 && tensor->strides && tensor->strides[0] == 1;
  if (!one_row && !rlni_tensor_is_contiguous(tensor)) return STRIDED;
  return read_only && !parameter->is_const ? READ_ONLY : FITS;
}

RLNI_INLINE verdict bind_scalar(rln_dtype dtype, const rln_value *value, uint64_t *out_word) {
  if (dtype.code == RLN_DTYPE_FLOAT) {
    if (value->type_index != RLN_TYPE_FLOAT && !is_integer(value)) return WRONG_TYPE;
    const double real = !is_integer(value)      ? value->as.real
                        : is_above_int64(value) ? (double)(uint64_t)value->as.integer
                                                : (double)value->as.integer;
    const union {
      float real;
      uint32_t bits;
    } single = {(float)real};
    memcpy(out_word, &real, sizeof real);
    if (dtype.bits == 32) *out_word = single.bits;
    return FITS;
  }
  if (!is_integer(value)) return WRONG_TYPE;
  const int64_t integer = value->as.integer;
  *out_word = (uint64_t)integer;
  if (RLNI_UNLIKELY(is_above_int64(value))) {
    return dtype.code == RLN_DTYPE_UINT && dtype.bits == 64 ? FITS : OUT_OF_RANGE;
  }
  const int64_t high = integer >> (dtype.code == RLN_DTYPE_BOOL ? 0 : dtype.bits - 1);
  const bool fits = dtype.code == RLN_DTYPE_INT ? high == 0 || high == -1 : high == 0 || high == 1;
  return fits ? FITS : OUT_OF_RANGE;
}

/* Takes a real number, or an array of the two parts. */
RLNI_NOINLINE static verdict bind_complex(const rlni_parameter *parameter, const rln_value *value,
                                          uint64_t *out_words) {
  const rlni_array_object *array = (const rlni_array_object *)value->as.object;
  const bool is_pair = value->type_index == RLN_TYPE_ARRAY && array->count == 2;
  const rln_value *given = is_pair ? array->items : value;
  const rln_dtype part = {RLN_DTYPE_FLOAT, parameter->dtype.bits / 2, 1};
  uint64_t words[2] = {0, 0};
  for (int i = 0; i <= is_pair; i++) {
    if (bind_scalar(part, &given[i], &words[i]) != FITS) return WRONG_TYPE;
  }
  out_words[0] = parameter->has_two_words ? words[0] : words[0] | words[1] << 32;
  if (parameter->has_two_words) out_words[1] = words[1];
  return FITS;
}

RLNI_COLD static rln_status refuse(const rlni_signature *signature, int32_t index,
                                   const rln_value *value, verdict fault) {
  const rlni_parameter *parameter = &signature->parameters[index];
  const rlni_dtype_text wanted = rlni_dtype_name(parameter->dtype);
  char text[128];
  rln_status status = RLN_INVALID_ARGUMENT;
  if (fault == WRONG_TYPE) {
    status = RLN_TYPE_MISMATCH;
    snprintf(text, sizeof text, "must be %s, not %s",
             parameter->is_pointer ? "a tensor" : wanted.text, rln_type_name(value->type_index));
  } else if (fault == WRONG_DTYPE) {
    status = RLN_TYPE_MISMATCH;
    snprintf(text, sizeof text, "must be a tensor of %s, not of %s", wanted.text,
             rlni_dtype_name(rlni_tensor_of(value)->dtype).text);
  } else if (fault == OUT_OF_RANGE) {
    snprintf(
        text, sizeof text,
        is_above_int64(value) ? "is %llu, out of range for %s" : "is %lld, out of range for %s",
        (long long)value->as.integer, wanted.text);
  } else {
    snprintf(text, sizeof text, "%s",
             fault == STRIDED     ? "must be contiguous"
             : fault == READ_ONLY ? "is read-only, and the parameter is not const"
                                  : "is not aligned for its type");
  }
  const bool named = *parameter->name;
  return rlni_fail(status, "%s: argument %d%s%s%s %s", signature->name, index + 1,
                   named ? " (" : "", parameter->name, named ? ")" : "", text);
}

rln_status rlni_signature_bind(const rlni_signature *signature, const rln_value *args,
                               int32_t count, uint64_t read_only_mask, rlni_c_call *call) {
  if (RLNI_UNLIKELY(count != signature->count)) {
    return rlni_fail(RLN_TYPE_MISMATCH, "%s takes %d argument%s, not %d", signature->name,
                     signature->count, signature->count == 1 ? "" : "s", count);
  }
  for (int32_t i = 0; i < count; i++, read_only_mask >>= 1) {
    const rlni_parameter *parameter = &signature->parameters[i];
    const rln_value *value = &args[i];
    uint64_t *word = &call->words[parameter->slot];
    const rln_tensor *tensor;
    verdict fault;
    if (!parameter->is_pointer) {
      fault = RLNI_UNLIKELY(parameter->dtype.code == RLN_DTYPE_COMPLEX)
                  ? bind_complex(parameter, value, word)
                  : bind_scalar(parameter->dtype, value, word);
    } else if ((tensor = rlni_tensor_of(value))) {
      fault = bind_tensor(parameter, tensor, read_only_mask & 1, word);
    } else {
      *word = value->type_index == RLN_TYPE_POINTER ? (uintptr_t)value->as.pointer : 0;
      fault = value->type_index == RLN_TYPE_POINTER || !value->type_index ? FITS : WRONG_TYPE;
    }
    if (RLNI_UNLIKELY(fault != FITS)) return refuse(signature, i, value, fault);
  }
  return RLN_OK;
}
