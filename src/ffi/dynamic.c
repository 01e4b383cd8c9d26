#include "ffi/dynamic.h"

#include "ffi/kernel.h"
#include "ffi/launch.h"
#include "graph/element.h"

static void look_at(uint32_t expression) {
  rlni_uses *uses = &rlni_thread.capture->watch.uses;
  rlni_uses_look(uses, uses->expressions.items[expression - 1].inputs,
                 "a launcher that takes it by value, and not as a const pointer");
}

static uint32_t convert(const rlni_parameter *parameter, const rln_value *value,
                        uint32_t expression, int32_t index) {
  rlni_capture *capture = rlni_thread.capture;
  const rln_dtype packed = {value->type_index == RLN_TYPE_FLOAT ? RLN_DTYPE_FLOAT : RLN_DTYPE_INT,
                            64, 1};
  return rlni_uses_convert(&capture->watch.uses, expression, parameter ? parameter->dtype : packed,
                           capture->launches, (uint32_t)index + 1);
}

static bool takes_element(const rlni_parameter *parameter, const rln_value *value) {
  return parameter && parameter->is_pointer && parameter->is_const &&
         rlni_is_number(parameter->dtype) &&
         (parameter->dtype.code == RLN_DTYPE_FLOAT || value->type_index != RLN_TYPE_FLOAT);
}

static rln_status pass_element(rln_device device, rln_dtype dtype, uint32_t expression,
                               int32_t index, rln_value *value, rln_tensor *out_tensor) {
  *out_tensor = (rln_tensor){.device = device, .dtype = dtype};
  const size_t launch = expression ? rlni_thread.capture->launches : 0;
  RLNI_TRY(rlni_element_of(device, dtype, value, expression, launch, (uint32_t)index + 1,
                           &out_tensor->data));
  *value = (rln_value){.type_index = RLN_TYPE_TENSOR_POINTER, .as.pointer = out_tensor};
  return RLN_OK;
}

rln_status rlni_kernel_call_dynamic(rln_object *kernel, rln_value *args, int32_t count,
                                    uint64_t read_only_mask, uint32_t *expressions) {
  const rlni_signature *signature = rlni_kernel_signature(kernel);
  rlni_capture *capture = rlni_thread.capture;
  rlni_placement placement;
  rln_tensor elements[RLN_MAX_KERNEL_PARAMETERS];
  RLNI_TRY(rlni_launch_place(rlni_kernel_name(kernel), (rlni_values){args, count}, &placement));
  const bool on_cpu = rlni_is_host(placement.device);
  for (int32_t i = 0; i < count; i++) {
    if (!expressions[i]) continue;
    const uint32_t expression = expressions[i] == RLNI_UNRECORDED ? 0 : expressions[i];
    const rlni_parameter *parameter =
        signature && i < signature->count ? &signature->parameters[i] : NULL;
    expressions[i] = 0;
    if (on_cpu) {
      if (expression) expressions[i] = convert(parameter, &args[i], expression, i);
    } else if (rlni_device_has(placement.device, RLNI_DEVICE_HAS_CUDA_STREAMS) &&
               takes_element(parameter, &args[i])) {
      RLNI_TRY(
          pass_element(placement.device, parameter->dtype, expression, i, &args[i], &elements[i]));
    } else if (expression) {
      look_at(expression);
    }
  }
  if (!capture || !on_cpu) return rlni_kernel_call(kernel, args, count, read_only_mask);
  capture->watch.uses.conversions = expressions;
  const rln_status status = rlni_kernel_call(kernel, args, count, read_only_mask);
  capture->watch.uses.conversions = NULL;
  return status;
}
