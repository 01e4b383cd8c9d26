/* Plain C functions: prototypes, the checks on arguments, and every width of call. */
#include <complex.h>
#include <stdio.h>
#include <string.h>

#include "ffi/kernel.h"
#include "ffi/signature.h"
#include "fixture.h"

static void nothing(void) {}

TEST(each_spelling_of_a_type_is_understood) {
  const struct {
    const char *parameter, *dtype;
    bool is_pointer, is_const;
  } cases[] = {{"int", "int32", false, false},
               {"unsigned n", "uint32", false, false},
               {"long unsigned long int n", "uint64", false, false},
               {"short int /* a, b) */ n", "int16", false, false},
               {"signed char c", "int8", false, false},
               {"size_t size_t_count // why\n", "uint64", false, false},
               {"_Bool flag", "bool", false, false},
               {"uint_least16_t n", "uint16", false, false},
               {"std::int_fast64_t n", "int64", false, false},
               {"uintmax_t uint", "uint64", false, false},
               {"enum level a", "int32", false, false},
               {"double complex z", "complex128", false, false},
               {"_Complex float", "complex64", false, false},
               {"const std::complex<float> *z", "complex64", true, true},
               {"double y[n][n]", "float64", true, false},
               {"const float (*restrict rows)[3][n + 1]", "float32", true, true},
               {"double const*x", "float64", true, true},
               {"float *const __restrict__ x", "float32", true, false},
               {"const volatile uint8_t x[static 4 * 2]", "uint8", true, true}};
  for (size_t i = 0; i < RLNI_COUNT(cases); i++) {
    char prototype[128], name[32];
    rlni_signature signature;
    snprintf(prototype, sizeof prototype, " static void\nf ( %s );", cases[i].parameter);
    OK(rlni_prototype_parse(prototype, &signature));
    const rlni_parameter *parameter = &signature.parameters[0];
    rln_dtype_format(parameter->dtype, name, sizeof name);
    CHECK(signature.count == 1 && !strcmp(signature.name, "f") && !strcmp(name, cases[i].dtype));
    CHECK(parameter->is_pointer == cases[i].is_pointer && parameter->is_const == cases[i].is_const);
  }
}

TEST(a_prototype_that_is_no_kernels_is_refused_with_the_cause) {
  const char *cases[][2] = {{"", "ends where void"},
                            {"int f(int x)", "a kernel returns nothing"},
                            {"void *f(int x)", "'*' where the function's name"},
                            {"void f(int x", "ends where ',' or ')'"},
                            {"void f(int x,)", "')' where an integer type"},
                            {"void f(struct point p)", "'struct'"},
                            {"void f(int n, ...)", "'.'"},
                            {"void f(long double x)", "'long double'"},
                            {"void f(short long x)", "'short long'"},
                            {"void f(int _Complex)", "'int _Complex'"},
                            {"void f(long double complex z)", "'long double complex'"},
                            {"void f(std::complex<long double> z)", "'long' where float or double"},
                            {"void f(double _Imaginary)", "_Imaginary"},
                            {"void f(real *x)", "'real' where an integer type"},
                            {"void f(float *(*rows)[3])", "'(' where"},
                            {"void f(void (*callback)(int))", "'(' where"},
                            {"void f(unsigned __int128)", "__int128"},
                            {"void f(float **rows)", "pointer to a pointer"},
                            {"void f(float *rows[])", "pointer to a pointer"},
                            {"void f(void x)", "cannot be void"},
                            {"void f() {}", "'{' where its end"},
                            {"void f(/* open", "'/'"}};
  for (size_t i = 0; i < RLNI_COUNT(cases); i++) {
    rln_object *kernel;
    FAILS(rln_kernel_from_c(cases[i][0], nothing, NULL, &kernel), RLN_INVALID_ARGUMENT,
          cases[i][1]);
  }
}

TEST(a_prototype_past_a_limit_is_refused) {
  static char prototype[RLNI_MAX_PROTOTYPE + 2];
  char *end = stpcpy(prototype, "void f(int");
  for (int i = 0; i < RLN_MAX_KERNEL_PARAMETERS; i++) end = stpcpy(end, ", int");
  rln_object *kernel;
  FAILS(rln_kernel_from_c(prototype, nothing, NULL, &kernel), RLN_LIMIT_EXCEEDED,
        "more than 64 parameters");
  memset(prototype, ' ', sizeof prototype - 1);
  FAILS(rln_kernel_from_c(prototype, nothing, NULL, &kernel), RLN_LIMIT_EXCEEDED, "65536 bytes");
}

TEST(an_integer_must_fit_its_parameter) {
  const struct {
    const char *prototype;
    int64_t lowest, highest;
  } cases[] = {{"void f(bool)", 0, 1},
               {"void f(int8_t)", INT8_MIN, INT8_MAX},
               {"void f(uint16_t)", 0, UINT16_MAX},
               {"void f(int)", INT32_MIN, INT32_MAX},
               {"void f(unsigned)", 0, UINT32_MAX},
               {"void f(size_t)", 0, INT64_MAX},
               {"void f(int64_t)", INT64_MIN, INT64_MAX}};
  for (size_t i = 0; i < RLNI_COUNT(cases); i++) {
    rln_object *kernel = c_kernel(cases[i].prototype, nothing);
    const int64_t lowest = cases[i].lowest, highest = cases[i].highest;
    OK(TRY_CALL(kernel, integer(lowest)));
    OK(TRY_CALL(kernel, integer(highest)));
    if (lowest > INT64_MIN)
      FAILS(TRY_CALL(kernel, integer(lowest - 1)), RLN_INVALID_ARGUMENT, "out of range");
    if (highest < INT64_MAX)
      FAILS(TRY_CALL(kernel, integer(highest + 1)), RLN_INVALID_ARGUMENT, "out of range");
    FAILS(TRY_CALL(kernel, real(1)), RLN_TYPE_MISMATCH, "not float");
  }
}

static uint64_t widest;
static void keep_widest(uint64_t value) { widest = value; }

TEST(an_integer_above_int64_fits_only_uint64) {
  const rln_value big = {RLN_TYPE_INT, RLN_INT_IS_UNSIGNED, {.integer = -2}};
  OK(TRY_CALL(C_KERNEL("void f(uint64_t)", keep_widest), big));
  CHECK(widest == UINT64_MAX - 1);
  FAILS(TRY_CALL(c_kernel("void f(int64_t)", nothing), big), RLN_INVALID_ARGUMENT,
        "is 18446744073709551614, out of range for int64");
}

/* The fifth double complex finds one register left, and is followed by a real that could use it. */
static double complex sum;
static void weigh(float complex a, double complex b, double complex c, double complex d,
                  double complex e, double f, float complex g, int h) {
  sum = a + 2 * b + 4 * c + 8 * d + 16 * e + 32 * f + 64 * g + 128 * h;
}

TEST(complex_numbers_arrive_in_registers_and_on_the_stack) {
  rln_object *kernel = C_KERNEL(
      "void f(float complex, double complex, double complex, double complex, double complex, "
      "double, float complex, int)",
      weigh);
  const rln_value z = ARRAY(real(1), real(-3));
  OK(TRY_CALL(kernel, z, z, integer(1), z, z, real(1), z, integer(1)));
  CHECK(creal(sum) == 255 && cimag(sum) == -3 * (1 + 2 + 8 + 16 + 64));
  FAILS(TRY_CALL(kernel, ARRAY(real(1)), z, z, z, z, real(1), z, integer(1)), RLN_TYPE_MISMATCH,
        "argument 1 must be complex64");
}

TEST(a_pointer_takes_a_contiguous_writable_tensor_of_its_type) {
  rln_object *kernel = c_kernel("void scale(const float *x, float *y)", nothing);
  const rln_value good = object(floats(8));
  rln_tensor other = *tensor_in(good.as.object);
  OK(rlni_kernel_call(kernel, VALUES(good, good), 1));
  FAILS(rlni_kernel_call(kernel, VALUES(good, good), 2), RLN_INVALID_ARGUMENT,
        "scale: argument 2 (y) is read-only");
  OK(TRY_CALL(kernel, object(NULL), pointer(&other)));
  FAILS(TRY_CALL(kernel, good), RLN_TYPE_MISMATCH, "scale takes 2 arguments, not 1");
  FAILS(TRY_CALL(kernel, good, integer(4096)), RLN_TYPE_MISMATCH, "must be a tensor, not int");
  other.byte_offset = 2;
  FAILS(TRY_CALL(kernel, view(&other), good), RLN_INVALID_ARGUMENT, "(x) is not aligned");
  other = (rln_tensor){other.data, CPU, 2, FLOAT32, (int64_t[]){2, 2}, (int64_t[]){1, 2}, 0};
  FAILS(TRY_CALL(kernel, view(&other), good), RLN_INVALID_ARGUMENT, "must be contiguous");
  other.shape[1] = 1;
  OK(TRY_CALL(kernel, view(&other), good));
  other.dtype = (rln_dtype){RLN_DTYPE_UINT, 8, 1};
  FAILS(TRY_CALL(kernel, view(&other), good), RLN_TYPE_MISMATCH,
        "a tensor of float32, not of uint8");
  OK(TRY_CALL(c_kernel("void f(void *, char *)", nothing), good, view(&other)));
  OK(TRY_CALL(c_kernel("void f(const struct point *p)", nothing), good));
}

/* Each function stores its arguments, which the test makes 1, -2, 3, -4, ... */
static double seen[RLN_MAX_KERNEL_PARAMETERS];
#define STORE(...) memcpy(seen, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}))
#define TEXT(...) #__VA_ARGS__
#define EXPANDED(...) TEXT(__VA_ARGS__)
#define PROBE(name, parameters, values)                         \
  static void name parameters { STORE values; }                 \
  TEST(every_argument_arrives_with_##name) {                    \
    probe("void f" EXPANDED(parameters), (void (*)(void))name); \
  }

static rln_status call_probe(void *kernel, rln_stream stream) {
  (void)stream;
  const rln_value *values = kernel;
  return rln_function_call(values[0].as.object, values + 2, (int32_t)values[1].as.integer, NULL);
}

static void probe(const char *prototype, void (*address)(void)) {
  int count = 1;
  for (const char *at = prototype; *at; at++) count += *at == ',';
  rln_value values[2 + RLN_MAX_KERNEL_PARAMETERS] = {object(c_kernel(prototype, address)),
                                                     integer(count)};
  for (int i = 0; i < count; i++) values[2 + i] = integer(i % 2 ? -i - 1 : i + 1);
  rln_cache *cache = cache_with((rln_cache_options){0});
  for (int run = 0; run < 3; run++) {
    memset(seen, 0, sizeof seen);
    OK(run_in(cache, call_probe, values));
    for (int i = 0; i < count; i++) CHECK(seen[i] == (double)values[2 + i].as.integer);
  }
  EXPECT(stats(cache).replays, 1);
}

#define FOUR_TYPED(w, x, y, z, p) w p##0, x p##1, y p##2, z p##3
#define FOUR(p) p##0, p##1, p##2, p##3
#define INTEGERS(p) FOUR_TYPED(uint8_t, int8_t, int64_t, int, p)
#define REALS(p) FOUR_TYPED(float, double, double, float, p)
#define MIXED(p) FOUR_TYPED(float, short, size_t, double, p)
#define SIXTEEN_OF(kind, p) kind(p##a), kind(p##b), kind(p##c), kind(p##d)
#define SIXTY_FOUR_OF(kind) \
  SIXTEEN_OF(kind, a), SIXTEEN_OF(kind, b), SIXTEEN_OF(kind, c), SIXTEEN_OF(kind, d)

PROBE(one_integer, (int a), (a))
PROBE(one_real, (float a), (a))
PROBE(three_integers, (bool a, short b, long c), (a, b, c))
PROBE(three_integers_and_a_real, (long a, float b, int c, signed char d), (a, b, c, d))
PROBE(six_integers, (INTEGERS(a), int b, int c), (FOUR(a), b, c))
PROBE(two_reals, (MIXED(a), INTEGERS(b)), (FOUR(a), FOUR(b)))
PROBE(eight_reals, (REALS(a), INTEGERS(b), REALS(c)), (FOUR(a), FOUR(b), FOUR(c)))
PROBE(nine_integers, (INTEGERS(a), INTEGERS(b), int c), (FOUR(a), FOUR(b), c))
PROBE(sixteen_reals, (SIXTEEN_OF(REALS, a)), (SIXTEEN_OF(FOUR, a)))
PROBE(only_integers_at_the_limit, (SIXTY_FOUR_OF(INTEGERS)), (SIXTY_FOUR_OF(FOUR)))
PROBE(mixed_types_at_the_limit, (SIXTY_FOUR_OF(MIXED)), (SIXTY_FOUR_OF(FOUR)))
