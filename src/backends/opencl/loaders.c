#include "backends/opencl/loaders.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/containers.h"
#include "relaunch/opencl.h"

static const char VARIABLE[] = "OPENCL_LAYERS";

static const char *file_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

/* Wheels add a hash to the name. */
static bool is_loader(const char *path) {
  const char *name = file_name(path);
  return !strncmp(name, "libOpenCL.", 10) || !strncmp(name, "libOpenCL-", 10);
}

typedef struct {
  size_t count;
  bool keeps_paths, failed;
  RLNI_VECTOR(char) paths; /* each with its terminator */
} census;

/* Runs under the dynamic linker's lock, so it opens nothing. */
static int note_loader(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size;
  census *found = context;
  if (!object->dlpi_name || !is_loader(object->dlpi_name)) return 0;
  found->count++;
  if (!found->keeps_paths) return 0;
  const size_t length = strlen(object->dlpi_name) + 1;
  found->failed = !RLNI_RESERVE(found->paths, length);
  if (found->failed) return 1;
  memcpy(found->paths.items + found->paths.count, object->dlpi_name, length);
  found->paths.count += length;
  return 0;
}

size_t rlni_cl_loaders_count(void) {
  census found = {0};
  dl_iterate_phdr(note_loader, &found);
  return found.count;
}

static bool start_has_layer(void *loader, const rlni_cl_layer *layer) {
  const rlni_clGetPlatformIDs_fn start =
      (rlni_clGetPlatformIDs_fn)dlsym(loader, "clGetPlatformIDs");
  const rlni_clFlush_fn flush = (rlni_clFlush_fn)dlsym(loader, "clFlush");
  if (!start || !flush) return false;
  cl_uint platforms;
  start(0, NULL, &platforms);
  if (!layer) return false;
  const unsigned before = layer->probes();
  flush(NULL);
  return layer->probes() != before;
}

rln_status rlni_cl_loaders_start(const rlni_cl_layer *layer, rlni_cl_loaders *out_loaders) {
  census found = {.keeps_paths = true};
  dl_iterate_phdr(note_loader, &found);
  *out_loaders = (rlni_cl_loaders){.count = found.count};
  for (size_t at = 0; at < found.paths.count; at += strlen(found.paths.items + at) + 1) {
    const char *path = found.paths.items + at;
    void *loader = dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    if (!out_loaders->first) out_loaders->first = loader;
    if (!loader || !start_has_layer(loader, layer)) {
      snprintf(out_loaders->unlayered, sizeof out_loaders->unlayered, "%s", file_name(path));
    }
  }
  free(found.paths.items);
  return found.failed ? RLN_OUT_OF_MEMORY : RLN_OK;
}

const rlni_cl_layer *rlni_cl_layer_find(void) {
  void *library = dlopen(RLNI_CL_LAYER_FILE, RTLD_LAZY | RTLD_NOLOAD);
  const rlni_cl_layer *layer = library ? dlsym(library, RLNI_CL_LAYER_SYMBOL) : NULL;
  return layer && layer->version == RLNI_CL_LAYER_VERSION && layer->below() ? layer : NULL;
}

static bool is_listed(void) {
  const char *layers = getenv(VARIABLE);
  return layers && strstr(layers, RLNI_CL_LAYER_FILE);
}

rln_status rlni_cl_layer_missing(const char *loader) {
  static const char REMEDY[] =
      "call relaunch.opencl.enable() (in C, rln_opencl_enable) before the process's first OpenCL "
      "call";
  if (!is_listed()) return rlni_fail(RLN_UNAVAILABLE, "the OpenCL layer is off: %s", REMEDY);
  return rlni_fail(RLN_UNAVAILABLE,
                   "the OpenCL loader %s did not load this library's layer: %s; if you do, the "
                   "loader has no layers: use ocl-icd 2.3 or later, or Khronos's loader",
                   loader, REMEDY);
}

/* Fills `out`, of PATH_MAX bytes, with a path that a change of directory does not break. */
static bool find_layer(const char *given, char *out) {
  if (given) return realpath(given, out) != NULL;
  char beside[PATH_MAX];
  Dl_info self;
  if (dladdr(VARIABLE, &self)) {
    snprintf(beside, sizeof beside, "%.*s%s", (int)(file_name(self.dli_fname) - self.dli_fname),
             self.dli_fname, RLNI_CL_LAYER_FILE);
    if (*beside == '/' && realpath(beside, out)) return true;
  }
  void *library = dlopen(RLNI_CL_LAYER_FILE, RTLD_LAZY);
  const struct link_map *map;
  return library && !dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) && realpath(map->l_name, out);
}

static bool is_layer(const char *path) {
  void *library = dlopen(path, RTLD_LAZY);
  const rlni_cl_layer *layer = library ? dlsym(library, RLNI_CL_LAYER_SYMBOL) : NULL;
  const bool fits = layer && layer->version == RLNI_CL_LAYER_VERSION;
  if (library) dlclose(library);
  return fits;
}

rln_status rln_opencl_enable(const char *layer_path) {
  char path[PATH_MAX];
  if (!find_layer(layer_path, path)) {
    return layer_path
               ? rlni_fail(RLN_NOT_FOUND, "there is no OpenCL layer at %s", layer_path)
               : rlni_fail(RLN_NOT_FOUND,
                           "%s is neither beside this library nor on the library search path",
                           RLNI_CL_LAYER_FILE);
  }
  if (strchr(path, ':')) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "%s cannot name %s, which has a colon", VARIABLE, path);
  }
  if (!is_layer(path)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "%s is not the OpenCL layer of relaunch %s", path,
                     RLN_VERSION);
  }
  /* If a parent process has named a copy of the layer, we replace it, since its version may
   * differ. */
  rlni_text layers = {0};
  for (const char *at = getenv(VARIABLE); at && *at; at += *at == ':') {
    const size_t length = strcspn(at, ":");
    const bool ours = memmem(at, length, RLNI_CL_LAYER_FILE, strlen(RLNI_CL_LAYER_FILE)) != NULL;
    if (length && !ours) rlni_text_add(&layers, "%.*s:", (int)length, at);
    at += length;
  }
  rlni_text_add(&layers, "%s", path);
  char *text;
  RLNI_TRY(rlni_text_finish(&layers, &text));
  const bool failed = setenv(VARIABLE, text, 1) != 0;
  free(text);
  return failed ? rlni_out_of_memory() : RLN_OK;
}
