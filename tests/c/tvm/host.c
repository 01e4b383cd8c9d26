/* A C program that runs an executable on TVM's VM with our builtins, and prints its statistics.
 * Arguments: libtvm_ffi.so, libtvm_runtime.so, and the perceptron of
 * tests/integration/tvm_models.py. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "relaunch/tvm.h"

enum { WIDTH = 16, POOLED_ALLOCATOR = 2 };
#define VALUES(...) \
  (rln_value[]){__VA_ARGS__}, sizeof((rln_value[]){__VA_ARGS__}) / sizeof(rln_value)

static void check(rln_status status) {
  if (status == RLN_OK) return;
  fprintf(stderr, "%s\n", rln_last_error());
  exit(1);
}

static rln_value integer(int64_t value) { return (rln_value){RLN_TYPE_INT, 0, {.integer = value}}; }
static rln_value text(const char *value) {
  return (rln_value){RLN_TYPE_RAW_STRING, 0, {.string = value}};
}

/* Takes `function`. */
static rln_value call(rln_object *function, const rln_value *args, int32_t count) {
  rln_value result;
  check(rln_function_call(function, args, count, &result));
  rln_object_release(function);
  return result;
}

static rln_object *global(const char *name) {
  rln_object *function;
  check(rln_registry_get(name, &function));
  return function;
}

static rln_object *member(rln_value module, const char *name) {
  const rln_value search_imports = {.type_index = RLN_TYPE_BOOL};
  return call(global("ffi.ModuleGetFunction"), VALUES(module, text(name), search_imports))
      .as.object;
}

static float *floats_in(const rln_value *value) {
  const rln_tensor *tensor;
  check(rln_value_to_tensor(value, &tensor));
  return tensor->data;
}

static rln_value zeros(int64_t rows) {
  rln_object *tensor;
  check(rln_tensor_empty((rln_device){RLN_DEVICE_CPU, 0}, (rln_dtype){RLN_DTYPE_FLOAT, 32, 1},
                         (int64_t[]){rows, WIDTH}, 2, &tensor));
  const rln_value value = rln_value_of_object(tensor);
  memset(floats_in(&value), 0, (size_t)rows * WIDTH * sizeof(float));
  return value;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  check(rln_tvm_attach(argv[1]));
  if (rln_tvm_install(NULL) == RLN_OK) return 3;
  printf("%s\n", rln_last_error());
  if (!dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL)) return 4;
  check(rln_tvm_install(NULL));

  rln_value executable = call(global("ffi.ModuleLoadFromFile"), VALUES(text(argv[3])));
  rln_value vm = call(member(executable, "vm_load_executable"), NULL, 0);
  call(member(vm, "vm_initialization"),
       VALUES(integer(RLN_DEVICE_CPU), integer(0), integer(POOLED_ALLOCATOR)));
  check(rln_tvm_route_kernels(vm.as.object));

  rln_value x = zeros(1), w = zeros(WIDTH);
  *floats_in(&w) = 1;
  for (int i = 1; i <= 3; i++) {
    *floats_in(&x) = (float)i;
    rln_value result = call(member(vm, "main"), VALUES(x, w));
    printf("%g ", *floats_in(&result));
    rln_value_release(&result);
  }

  rln_cache *cache;
  rln_stats stats = {.struct_size = sizeof stats};
  check(rln_tvm_cache(vm.as.object, &cache));
  check(rln_cache_stats(cache, &stats));
  printf("with %d replays\n", (int)stats.replays);
  rln_cache_destroy(cache);
  rln_value_release(&vm);
  rln_value_release(&executable);
  rln_value_release(&x);
  rln_value_release(&w);
  check(rln_tvm_uninstall());
  return 0;
}
