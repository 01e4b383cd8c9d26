/* The parsers, on good texts with a few random edits. Each text is in a block of exactly its size,
 * so that a sanitizer sees any read past its end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ffi/signature.h"
#include "fixture.h"

enum { ROUNDS = 20000, CAPACITY = 512 };

static char *mutated(const char *const *seeds, size_t seed_count) {
  char buffer[CAPACITY];
  size_t size = (size_t)snprintf(buffer, sizeof buffer, "%s", seeds[random_below(seed_count)]);
  for (uint32_t edits = random_below(4); edits; edits--) {
    const char *donor = seeds[random_below(seed_count)];
    const char byte[] = {(char)(1 + random_below(255)), '\0'};
    const char *insert = random_below(4) ? donor + random_below(strlen(donor)) : byte;
    const size_t at = random_below(size + 1), cut = random_below(2) * random_below(size - at + 1);
    const size_t added = random_below(strlen(insert) + 1);
    memmove(buffer + at + added, buffer + at + cut, size - at - cut + 1);
    memcpy(buffer + at, insert, added);
    size = size - cut + added;
  }
  return strdup(buffer);
}

/* `accepts` checks whatever it accepts. Both outcomes must be common, or the test shows little. */
static void fuzz(const char *const *seeds, size_t seed_count, bool (*accepts)(const char *)) {
  int accepted = 0;
  for (int i = 0; i < ROUNDS; i++) {
    char *input = mutated(seeds, seed_count);
    rln_set_error(RLN_OK, NULL, "");
    const bool good = accepts(input);
    CHECK(good || *rln_last_error());
    accepted += good;
    free(input);
  }
  CHECK(accepted > ROUNDS / 10 && accepted < ROUNDS * 9 / 10);
}

static bool accepts_device(const char *input) {
  rln_device device;
  if (rln_device_parse(input, &device) != RLN_OK) return false;
  const char *name = rln_device_type_name(device.type), *colon = strchr(input, ':');
  CHECK(name && device.id >= 0 && device.id <= RLN_MAX_DEVICE_ID);
  EXPECT(device.id, colon ? strtoll(colon + 1, NULL, 10) : 0);
  CHECK(!strncmp(input, name, strlen(name)));
  return true;
}

TEST(any_text_is_a_device_or_an_error) {
  const char *seeds[] = {"cpu",     "cuda:0",      "opencl:4095",
                         "rocm:17", "cuda_host:1", "cuda:-99999999999999999999"};
  fuzz(seeds, RLNI_COUNT(seeds), accepts_device);
}

static bool accepts_dtype(const char *input) {
  rln_dtype dtype;
  if (rln_dtype_parse(input, &dtype) != RLN_OK) return false;
  char name[32], with_one_lane[40];
  rln_dtype_format(dtype, name, sizeof name);
  snprintf(with_one_lane, sizeof with_one_lane, "%sx1", name);
  CHECK(!strcmp(input, name) || !strcmp(input, with_one_lane));
  return true;
}

TEST(any_text_is_a_dtype_or_an_error) {
  const char *seeds[] = {"float32",           "int8x4",    "uint64x32767", "bool", "bfloat16",
                         "float8_e4m3fnuzx2", "complex128"};
  fuzz(seeds, RLNI_COUNT(seeds), accepts_dtype);
}

static bool accepts_prototype(const char *input) {
  rlni_signature signature;
  if (rlni_prototype_parse(input, &signature) != RLN_OK) return false;
  OK(rlni_signature_lay_out(&signature));
  bool taken[UINT8_MAX + 1] = {false};
  for (int i = 0; i < signature.count; i++) {
    const rlni_parameter *parameter = &signature.parameters[i];
    CHECK(parameter->is_pointer || parameter->dtype.bits);
    CHECK(parameter->slot < signature.word_count && !taken[parameter->slot]);
    taken[parameter->slot] = taken[parameter->slot + parameter->has_two_words] = true;
  }
  CHECK(*signature.name && strstr(input, signature.name));
  return true;
}

TEST(any_text_is_a_prototype_or_an_error) {
  const char *seeds[] = {
      "void axpy(int64_t n, float a, const float *x, float *restrict y);",
      "void z(std::complex<float> a, double complex (*b)[n], enum e c, struct s *d)",
      "static void f(void) // nothing\n",
      "void g(unsigned long long, /* why */ double x[3], char, bool, void *)",
      "void h(int, int, int, int, int, int, int, int, float, double, short)"};
  fuzz(seeds, RLNI_COUNT(seeds), accepts_prototype);
}
