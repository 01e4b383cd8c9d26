#include "ffi/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

typedef struct opened {
  struct opened *next;
  void *handle;
  struct stat file;
} opened;

static opened *libraries; /* under the lock */

/* The loader maps whatever the ELF headers promise. If the file is shorter, touching a missing page
 * would kill the process. */
static bool is_cut_short(int descriptor, off_t size) {
  ElfW(Ehdr) header;
  if (pread(descriptor, &header, sizeof header, 0) != sizeof header ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(ElfW(Phdr))) {
    return false;
  }
  for (size_t i = 0; i < header.e_phnum; i++) {
    ElfW(Phdr) segment;
    const off_t offset = (off_t)(header.e_phoff + i * sizeof segment);
    if (pread(descriptor, &segment, sizeof segment, offset) != sizeof segment) return true;
    if (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > (size_t)size)
      return true;
  }
  return false;
}

static rln_status inspect(const char *path, struct stat *out_file) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const char *fault = NULL;
  if (descriptor < 0 || fstat(descriptor, out_file) != 0) {
    fault = strerror(errno);
  } else if (!S_ISREG(out_file->st_mode)) {
    fault = "it is not a file";
  } else if (is_cut_short(descriptor, out_file->st_size)) {
    fault = "the file is cut short";
  }
  if (descriptor >= 0) close(descriptor);
  return fault ? rlni_fail(RLN_INVALID_ARGUMENT, "cannot load %s: %s", path, fault) : RLN_OK;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
         a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* For a library that someone else opened: whether the file behind its code has been replaced. */
static bool maps_deleted_file(void *handle) {
  struct link_map *map;
  FILE *maps =
      dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) ? NULL : fopen("/proc/self/maps", "re");
  if (!maps) return false;
  const uintptr_t inside = (uintptr_t)map->l_ld;
  char line[PATH_MAX + 128], *rest;
  bool deleted = false;
  while (!deleted && fgets(line, sizeof line, maps)) {
    deleted = strtoull(line, &rest, 16) <= inside && inside < strtoull(rest + 1, NULL, 16) &&
              strstr(rest, " (deleted)\n");
  }
  fclose(maps);
  return deleted;
}

rln_status rlni_library_open(const char *path, void **out_handle) {
  struct stat file;
  RLNI_TRY(inspect(path, &file));
  opened *fresh = malloc(sizeof *fresh);
  if (!fresh) return rlni_out_of_memory();
  void *handle = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  bool stale = handle && maps_deleted_file(handle);
  if (!handle) handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    free(fresh);
    return rlni_fail(RLN_INVALID_ARGUMENT, "cannot load %s: %s", path, dlerror());
  }
  rlni_lock(RLNI_LOCK_TABLES);
  const opened *known = libraries;
  while (known && known->handle != handle) known = known->next;
  if (known) {
    stale |= !is_same_file(&known->file, &file);
    free(fresh);
  } else {
    *fresh = (opened){libraries, handle, file};
    libraries = fresh;
  }
  rlni_unlock(RLNI_LOCK_TABLES);
  *out_handle = handle;
  if (!stale) return RLN_OK;
  return rlni_fail(RLN_INVALID_STATE,
                   "%s has changed since it was loaded, and its old code would run: give the new "
                   "build another name, or restart the process",
                   path);
}
