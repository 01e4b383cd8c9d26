/* What we declare ourselves, against DLPack's and TVM-FFI's headers. */
#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "base/object.h"
#include "base/tensor.h"
#include "harness.h"
#include "tvm/libraries.h"

#define SIZE_OF(type, field) sizeof(((type *)0)->field)
#define SAME_SIZE(ours, theirs) \
  (EXPECT(sizeof(ours), sizeof(theirs)), EXPECT(_Alignof(ours), _Alignof(theirs)))
#define FIELD_AT(start, ours, our_field, theirs, their_field)                  \
  (EXPECT(offsetof(ours, our_field), (start) + offsetof(theirs, their_field)), \
   EXPECT(SIZE_OF(ours, our_field), SIZE_OF(theirs, their_field)))
#define FIELD(...) FIELD_AT(0, __VA_ARGS__)
#define CELL_FIELD(...) FIELD_AT(sizeof(TVMFFIObject), __VA_ARGS__)

TEST(dlpacks_structs_are_ours) {
  SAME_SIZE(rln_device, DLDevice);
  FIELD(rln_device, type, DLDevice, device_type);
  FIELD(rln_device, id, DLDevice, device_id);
  SAME_SIZE(rln_dtype, DLDataType);
  FIELD(rln_dtype, code, DLDataType, code);
  FIELD(rln_dtype, bits, DLDataType, bits);
  FIELD(rln_dtype, lanes, DLDataType, lanes);
  SAME_SIZE(rln_tensor, DLTensor);
  FIELD(rln_tensor, data, DLTensor, data);
  FIELD(rln_tensor, device, DLTensor, device);
  FIELD(rln_tensor, ndim, DLTensor, ndim);
  FIELD(rln_tensor, dtype, DLTensor, dtype);
  FIELD(rln_tensor, shape, DLTensor, shape);
  FIELD(rln_tensor, strides, DLTensor, strides);
  FIELD(rln_tensor, byte_offset, DLTensor, byte_offset);
}

TEST(dlpacks_codes_are_ours) {
  EXPECT(RLN_DEVICE_CPU, kDLCPU);
  EXPECT(RLN_DEVICE_CUDA, kDLCUDA);
  EXPECT(RLN_DEVICE_OPENCL, kDLOpenCL);
  CHECK(rlni_device_traits[kDLCUDAHost] & RLNI_DEVICE_IS_PINNED);
  CHECK(rlni_device_traits[kDLROCMHost] & RLNI_DEVICE_IS_PINNED);
  CHECK(rlni_device_traits[kDLROCM] & rlni_device_traits[kDLCUDAManaged] &
        RLNI_DEVICE_HAS_DLPACK_STREAMS);
  EXPECT(RLN_DTYPE_INT, kDLInt);
  EXPECT(RLN_DTYPE_UINT, kDLUInt);
  EXPECT(RLN_DTYPE_FLOAT, kDLFloat);
  EXPECT(RLN_DTYPE_BFLOAT, kDLBfloat);
  EXPECT(RLN_DTYPE_COMPLEX, kDLComplex);
  EXPECT(RLN_DTYPE_BOOL, kDLBool);
}

TEST(device_names_have_dlpacks_codes) {
  const struct {
    const char *name;
    DLDeviceType type;
  } devices[] = {{"cpu", kDLCPU},
                 {"cuda", kDLCUDA},
                 {"cuda_host", kDLCUDAHost},
                 {"opencl", kDLOpenCL},
                 {"vulkan", kDLVulkan},
                 {"metal", kDLMetal},
                 {"vpi", kDLVPI},
                 {"rocm", kDLROCM},
                 {"rocm_host", kDLROCMHost},
                 {"ext_dev", kDLExtDev},
                 {"cuda_managed", kDLCUDAManaged},
                 {"oneapi", kDLOneAPI},
                 {"webgpu", kDLWebGPU},
                 {"hexagon", kDLHexagon},
                 {"maia", kDLMAIA},
                 {"trn", kDLTrn}};
  for (size_t i = 0; i < RLNI_COUNT(devices); i++) {
    rln_device device;
    OK(rln_device_parse(devices[i].name, &device));
    EXPECT(device.type, devices[i].type);
  }
}

TEST(tvm_ffis_value_and_header_are_ours) {
  SAME_SIZE(rln_value, TVMFFIAny);
  FIELD(rln_value, type_index, TVMFFIAny, type_index);
  FIELD(rln_value, small_length, TVMFFIAny, small_str_len);
  FIELD(rln_value, as.integer, TVMFFIAny, v_int64);
  FIELD(rln_value, as.real, TVMFFIAny, v_float64);
  FIELD(rln_value, as.pointer, TVMFFIAny, v_ptr);
  FIELD(rln_value, as.string, TVMFFIAny, v_c_str);
  FIELD(rln_value, as.object, TVMFFIAny, v_obj);
  FIELD(rln_value, as.dtype, TVMFFIAny, v_dtype);
  FIELD(rln_value, as.device, TVMFFIAny, v_device);
  FIELD(rln_value, as.bytes, TVMFFIAny, v_bytes);
  SAME_SIZE(rln_object, TVMFFIObject);
  FIELD(rln_object, counts, TVMFFIObject, combined_ref_count);
  FIELD(rln_object, type_index, TVMFFIObject, type_index);
  FIELD(rln_object, deleter, TVMFFIObject, deleter);
  SAME_SIZE(rlni_bytes, TVMFFIByteArray);
  FIELD(rlni_bytes, data, TVMFFIByteArray, data);
  FIELD(rlni_bytes, size, TVMFFIByteArray, size);
  SAME_SIZE(rlni_tvm_version, TVMFFIVersion);
  FIELD(rlni_tvm_version, major, TVMFFIVersion, major);
  FIELD(rlni_tvm_version, minor, TVMFFIVersion, minor);
  FIELD(rlni_tvm_version, patch, TVMFFIVersion, patch);
  FIELD(rlni_type_info, type_index, TVMFFITypeInfo, type_index);
  FIELD(rlni_type_info, key, TVMFFITypeInfo, type_key);
}

TEST(tvm_ffis_cells_are_ours) {
  EXPECT(offsetof(rlni_string_object, text), sizeof(TVMFFIObject));
  EXPECT(sizeof(rlni_shape_object), sizeof(TVMFFIObject) + sizeof(TVMFFIShapeCell));
  CELL_FIELD(rlni_shape_object, sizes, TVMFFIShapeCell, data);
  CELL_FIELD(rlni_shape_object, count, TVMFFIShapeCell, size);
  EXPECT(sizeof(rlni_array_object), sizeof(TVMFFIObject) + sizeof(TVMFFISeqCell));
  CELL_FIELD(rlni_array_object, items, TVMFFISeqCell, data);
  CELL_FIELD(rlni_array_object, count, TVMFFISeqCell, size);
  CELL_FIELD(rlni_array_object, capacity, TVMFFISeqCell, capacity);
  CELL_FIELD(rlni_array_object, free_items, TVMFFISeqCell, data_deleter);
  EXPECT(sizeof(rlni_function_object), sizeof(TVMFFIObject) + sizeof(TVMFFIFunctionCell));
  CELL_FIELD(rlni_function_object, safe_call, TVMFFIFunctionCell, safe_call);
  CELL_FIELD(rlni_function_object, cpp_call, TVMFFIFunctionCell, cpp_call);
  CELL_FIELD(rlni_error_object, kind, TVMFFIErrorCell, kind);
  CELL_FIELD(rlni_error_object, message, TVMFFIErrorCell, message);
}

TEST(tvm_ffis_type_indices_are_ours) {
  EXPECT(RLN_TYPE_NONE, kTVMFFINone);
  EXPECT(RLN_TYPE_INT, kTVMFFIInt);
  EXPECT(RLN_TYPE_BOOL, kTVMFFIBool);
  EXPECT(RLN_TYPE_FLOAT, kTVMFFIFloat);
  EXPECT(RLN_TYPE_POINTER, kTVMFFIOpaquePtr);
  EXPECT(RLN_TYPE_DTYPE, kTVMFFIDataType);
  EXPECT(RLN_TYPE_DEVICE, kTVMFFIDevice);
  EXPECT(RLN_TYPE_TENSOR_POINTER, kTVMFFIDLTensorPtr);
  EXPECT(RLN_TYPE_RAW_STRING, kTVMFFIRawStr);
  EXPECT(RLNI_TYPE_BYTES_POINTER, kTVMFFIByteArrayPtr);
  EXPECT(RLNI_TYPE_MOVED_OBJECT, kTVMFFIObjectRValueRef);
  EXPECT(RLN_TYPE_SMALL_STRING, kTVMFFISmallStr);
  EXPECT(RLNI_TYPE_SMALL_BYTES, kTVMFFISmallBytes);
  EXPECT(RLN_TYPE_OBJECT, kTVMFFIStaticObjectBegin);
  EXPECT(RLNI_PLAIN_OBJECT, kTVMFFIObject);
  EXPECT(RLN_TYPE_STRING, kTVMFFIStr);
  EXPECT(RLNI_TYPE_BYTES, kTVMFFIBytes);
  EXPECT(RLN_TYPE_ERROR, kTVMFFIError);
  EXPECT(RLN_TYPE_FUNCTION, kTVMFFIFunction);
  EXPECT(RLN_TYPE_SHAPE, kTVMFFIShape);
  EXPECT(RLN_TYPE_TENSOR, kTVMFFITensor);
  EXPECT(RLN_TYPE_ARRAY, kTVMFFIArray);
  EXPECT(RLNI_TYPE_MAP, kTVMFFIMap);
  EXPECT(RLNI_TYPE_MODULE, kTVMFFIModule);
  EXPECT(RLNI_TYPE_PYTHON_OBJECT, kTVMFFIOpaquePyObject);
  EXPECT(RLNI_TYPE_LIST, kTVMFFIList);
  EXPECT(RLNI_TYPE_DICT, kTVMFFIDict);
  EXPECT(RLNI_TYPE_FIRST_DYNAMIC, kTVMFFIDynObjectBegin);
}

static int deleter_flags[2], deletions;

static void note_flags(void *object, int flags) {
  (void)object;
  deleter_flags[deletions++] = flags;
}

TEST(objects_are_deleted_with_tvm_ffis_flags) {
  const rln_object fresh = {UINT64_C(1) << 32 | 1, RLN_TYPE_OBJECT, 0, note_flags};
  rln_object object = fresh;
  rlni_object_retain_weak(&object);
  rln_object_release(&object);
  rlni_object_release_weak(&object);
  EXPECT(deleter_flags[0], kTVMFFIObjectDeleterFlagBitMaskStrong);
  EXPECT(deleter_flags[1], kTVMFFIObjectDeleterFlagBitMaskWeak);
  deletions = 0;
  object = fresh;
  rln_object_release(&object);
  EXPECT(deleter_flags[0], kTVMFFIObjectDeleterFlagBitMaskBoth);
}

TEST(our_objects_have_an_empty_allocator_header) {
  rln_object *object;
  OK(rln_string_create("text", 4, &object));
  CHECK(!((TVMFFIObjectAllocHeader *)object)[-1].delete_space);
  rln_object_release(object);
}

#pragma GCC diagnostic ignored "-Wshadow"

/* With each of our types standing for the one that it was checked against above. */
TEST(the_calls_that_we_make_have_tvm_ffis_signatures) {
  typedef void rln_object;
  typedef TVMFFIAny rln_value;
  typedef TVMFFIByteArray rlni_bytes;
  typedef TVMFFIVersion rlni_tvm_version;
  typedef TVMFFITypeInfo rlni_type_info;
  typedef int (*rln_packed)(void *, const rln_value *, int32_t, rln_value *);
#define SAME_SIGNATURE(name, result, parameters) \
  CHECK(__builtin_types_compatible_p(__typeof__(&name), result(*) parameters));
  RLNI_TVM_CALLS(SAME_SIGNATURE)
  RLNI_BUILTIN_CALLS(SAME_SIGNATURE)
}
