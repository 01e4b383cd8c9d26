/* Strided copies and fills, against an element-by-element model. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "fixture.h"
#include "graph/transfer.h"

enum { RANK = 4, ELEMENTS = 1 << 14 };
static const rln_dtype INT16 = {RLN_DTYPE_INT, 16, 1};

typedef struct {
  int64_t strides[RANK], first;
} layout;

/* Axes in any order, some reversed, some with gaps. */
static layout random_layout(const int64_t *shape, int ndim) {
  layout made = {{0}, random_below(3)};
  int order[RANK] = {3, 2, 1, 0};
  for (int i = (int)random_below(2) * RANK; i-- > 1;) {
    const int j = (int)random_below(i + 1), swapped = order[i];
    order[i] = order[j];
    order[j] = swapped;
  }
  int64_t step = 1 + !random_below(4);
  for (int i = 0; i < RANK; i++) {
    const int axis = order[i];
    if (axis >= ndim) continue;
    const bool reversed = shape[axis] && !random_below(6);
    made.strides[axis] = reversed ? -step : step;
    if (reversed) made.first += step * (shape[axis] - 1);
    step *= shape[axis] + !random_below(3);
  }
  return made;
}

static int64_t offset_of(const layout *where, const int64_t *shape, int ndim, int64_t element) {
  int64_t offset = where->first;
  for (int i = ndim; i-- > 0; element /= shape[i]) offset += element % shape[i] * where->strides[i];
  return offset;
}

static void compare_with_model(rln_device device) {
  static int16_t source[ELEMENTS], expected[ELEMENTS], actual[ELEMENTS];
  void *buffers[2];
  rln_object *owners[2];
  for (int i = 0; i < ELEMENTS; i++) source[i] = (int16_t)(i + 1);
  for (int i = 0; i < 2; i++) {
    OK(rln_alloc(device, sizeof source, &buffers[i], &owners[i]));
    kept(owners[i]);
  }
  rln_stream stream = rln_stream_current(device);
  OK(rln_upload(device, stream, buffers[0], expected, sizeof expected));
  OK(rln_upload(device, stream, buffers[1], source, sizeof source));
  for (int round = 0; round < 400; round++) {
    const int ndim = (int)random_below(RANK + 1), fills = round % 3 == 0;
    int64_t shape[RANK], count = 1;
    for (int i = 0; i < ndim; i++) count *= shape[i] = random_below(40) ? 1 + random_below(5) : 0;
    layout to = random_layout(shape, ndim), from = random_layout(shape, ndim);
    if (!random_below(8)) from.strides[0] = 0;
    const rln_tensor target = {buffers[0], device, ndim, INT16, shape, to.strides, 2 * to.first};
    const rln_tensor origin = {buffers[1], device,       ndim,          INT16,
                               shape,      from.strides, 2 * from.first};
    const rln_value scalar = integer(-round);
    OK(fills ? rlni_tensor_fill(&target, owners[0], &scalar)
             : rlni_tensor_copy(&target, owners[0], &origin, owners[1]));
    int64_t lowest = INT64_MAX, highest = -1;
    for (int64_t i = 0; i < count; i++) {
      const int64_t at = offset_of(&to, shape, ndim, i);
      expected[at] = (int16_t)(fills ? -round : source[offset_of(&from, shape, ndim, i)]);
      lowest = at < lowest ? at : lowest;
      highest = at > highest ? at : highest;
    }
    OK(rln_download(device, stream, actual, buffers[0], sizeof actual));
    CHECK(!memcmp(actual, expected, sizeof actual));
    const rlni_span span = rlni_tensor_span(&target);
    EXPECT(span.end - span.begin, count ? 2 * (highest + 1 - lowest) : 0);
    if (count) EXPECT(span.begin, (uintptr_t)buffers[0] + 2 * lowest);
  }
}

TEST(strided_transfers_match_the_model_on_the_cpu) { compare_with_model(CPU); }

TEST(strided_transfers_match_the_model_on_a_worker) {
  use_new_stream();
  compare_with_model(CPU);
}

TEST(strided_transfers_match_the_model_on_cuda) {
  compare_with_model((rln_device){RLN_DEVICE_CUDA, 1});
}

TEST(tensors_that_differ_are_not_copied) {
  const rln_tensor *to = tensor_in(floats(4));
  rln_tensor from = *tensor_in(floats(5));
  FAILS(rlni_tensor_copy(to, NULL, &from, NULL), RLN_INVALID_ARGUMENT, "different shapes");
  from.dtype = INT16;
  FAILS(rlni_tensor_copy(to, NULL, &from, NULL), RLN_TYPE_MISMATCH, "of int16 to one of float32");
  from.device.type = RLN_DEVICE_CUDA;
  FAILS(rlni_tensor_copy(to, NULL, &from, NULL), RLN_INVALID_ARGUMENT, "on cuda:0 to one on cpu:0");
}

static rln_status encode(const char *name, rln_value scalar, uint64_t *out_bits) {
  rln_dtype dtype;
  OK(rln_dtype_parse(name, &dtype));
  return rlni_dtype_encode(dtype, &scalar, out_bits);
}

TEST(a_fill_value_becomes_an_element_or_is_refused) {
  const struct {
    const char *dtype;
    rln_value scalar;
    uint64_t bits;
  } good[] = {{"int8", integer(-1), 0xff},          {"int64", real(-2), UINT64_MAX - 1},
              {"uint8", integer(255), 0xff},        {"bool", integer(1), 1},
              {"float16", integer(-1), 0xbc00},     {"float16", real(65519), 0x7bff},
              {"float16", real(2049), 0x6800},      {"float16", real(2051), 0x6802},
              {"float16", real(0x1p-24), 1},        {"float16", real(0x1p-25), 0},
              {"float16", real(-INFINITY), 0xfc00}, {"bfloat16", real(NAN), 0x7fc0},
              {"float32", real(-0.0), 0x80000000},  {"complex64", real(1), 0x3f800000},
              {"complex128", integer(0), 0}},
    bad[] = {{"int8", integer(128), 0},  {"uint64", integer(-1), 0}, {"int32", real(0.5), 0},
             {"int64", real(NAN), 0},    {"bool", integer(2), 0},    {"float16", real(65520), 0},
             {"float32", real(1e39), 0}, {"int4", integer(1), 0},    {"float8_e5m2", real(1), 0}};
  uint64_t bits;
  for (size_t i = 0; i < RLNI_COUNT(good); i++) {
    OK(encode(good[i].dtype, good[i].scalar, &bits));
    EXPECT(bits, good[i].bits);
  }
  for (size_t i = 0; i < RLNI_COUNT(bad); i++) {
    FAILS(encode(bad[i].dtype, bad[i].scalar, &bits), RLN_INVALID_ARGUMENT,
          "cannot be filled with");
  }
  FAILS(encode("int8", text("1"), &bits), RLN_TYPE_MISMATCH, "not str");
}

TEST(rounding_to_float32_agrees_with_the_compiler) {
  for (int i = 0; i < 20000; i++) {
    const double value = ldexp((double)random_below(1 << 26), (int)random_below(280) - 180);
    const float expected = (float)value;
    uint32_t expected_bits;
    uint64_t bits;
    memcpy(&expected_bits, &expected, sizeof expected);
    OK(encode("float32", real(value), &bits));
    EXPECT(bits, expected_bits);
  }
}
