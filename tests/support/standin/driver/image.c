/* PTX is documented. The layouts of cubin attributes and fat binaries are not: they are as seen in
 * nvcc's output, and the self-test checks them against it. Images are trusted, as by the driver. */
#include "driver/image.h"

#include <ctype.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct signature *signature_create(const char *name, size_t name_length) {
  struct signature *signature = allocate(sizeof *signature);
  signature->name = duplicate_text(name, name_length);
  return signature;
}

static void set_parameter(struct signature *signature, size_t index, struct parameter parameter) {
  if (index >= signature->count) {
    signature->parameters = reallocate(signature->parameters, (index + 1) * sizeof parameter);
    while (signature->count <= index) {
      signature->parameters[signature->count++] = (struct parameter){0};
    }
  }
  signature->parameters[index] = parameter;
}

void signature_append(struct signature *signature, size_t size, size_t alignment) {
  struct parameter last = {0};
  if (signature->count) last = signature->parameters[signature->count - 1];
  set_parameter(signature, signature->count,
                (struct parameter){round_up(last.offset + last.size, alignment), size});
}

void signature_free(struct signature *signature) {
  free(signature->name);
  free(signature->parameters);
  free(signature);
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *skip_blanks(const char *text) {
  for (;;) {
    text += strspn(text, " \t\r\n");
    if (!starts_with(text, "//")) return text;
    text += strcspn(text, "\n");
  }
}

/* Reads one declaration, such as ".param .align 8 .b8 name[24]", and returns what follows it. */
static const char *read_ptx_parameter(const char *text, struct signature *signature) {
  size_t element_size = 0, alignment = 0, count = 1;
  for (; *text && *text != ',' && *text != ')'; text = skip_blanks(text + 1)) {
    if (*text == '[') count = strtoul(text + 1, NULL, 0);
    if (*text != '.' || element_size) continue; /* a later .align describes the pointee */
    if (starts_with(text, ".align")) alignment = strtoul(text + strlen(".align"), NULL, 0);
    if (text[1] && strchr("bsuf", text[1]) && isdigit((unsigned char)text[2])) {
      element_size = strtoul(text + 2, NULL, 10) / 8;
    }
  }
  if (element_size) {
    signature_append(signature, element_size * count, alignment ? alignment : element_size);
  }
  return text;
}

static bool read_ptx(const char *text, struct list *signatures) {
  while (*(text = skip_blanks(text))) {
    bool is_entry = starts_with(text, ".entry");
    text += strcspn(text, " \t\r\n");
    if (!is_entry) continue;
    text = skip_blanks(text);
    size_t length = strcspn(text, " \t\r\n({");
    struct signature *signature = signature_create(text, length);
    list_append(signatures, signature);
    text = skip_blanks(text + length);
    while (*text == '(' || *text == ',') text = read_ptx_parameter(text + 1, signature);
  }
  return true;
}

static uint64_t number_at(const char *bytes, size_t size) {
  uint64_t value = 0;
  memcpy(&value, bytes, size);
  return value;
}

/* Each record is a format byte, an attribute byte, and either a 16-bit value or a sized payload. */
static void read_attributes(const char *bytes, size_t size, struct signature *signature) {
  enum { SIZED_FORMAT = 4, PARAMETER = 0x17, LARGE_PARAMETER = 0x45 };
  for (const char *end = bytes + size; bytes + 4 <= end;) {
    const char *payload = bytes + 4;
    if (bytes[0] == SIZED_FORMAT && (bytes[1] == PARAMETER || bytes[1] == LARGE_PARAMETER)) {
      uint64_t bits = number_at(payload + 8, 4);
      struct parameter parameter = {number_at(payload + 6, 2),
                                    bytes[1] == PARAMETER ? bits >> 18 : bits & 0xFFFF};
      set_parameter(signature, number_at(payload + 4, 2), parameter);
    }
    bytes = payload + (bytes[0] == SIZED_FORMAT ? number_at(bytes + 2, 2) : 0);
  }
}

static Elf64_Shdr section_at(const char *image, const Elf64_Ehdr *header, size_t index) {
  Elf64_Shdr section;
  memcpy(&section, image + header->e_shoff + index * header->e_shentsize, sizeof section);
  return section;
}

static bool read_cubin(const char *image, struct list *signatures) {
  static const char prefix[] = ".nv.info.";
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  if (!header.e_shnum || header.e_shstrndx >= header.e_shnum) return false;
  const char *names = image + section_at(image, &header, header.e_shstrndx).sh_offset;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    Elf64_Shdr section = section_at(image, &header, i);
    if (!starts_with(names + section.sh_name, prefix)) continue;
    const char *name = names + section.sh_name + strlen(prefix);
    struct signature *signature = signature_create(name, strlen(name));
    read_attributes(image + section.sh_offset, section.sh_size, signature);
    list_append(signatures, signature);
  }
  return true;
}

static void *find_in_library(const char *library, const char *symbol) {
  void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle ? dlsym(handle, symbol) : NULL;
}

static size_t (*zstd_decompress)(void *, size_t, const void *, size_t);
static int (*lz4_decompress)(const char *, char *, int, int);

/* At load, since a dlopen under the driver's lock could deadlock with a library's constructor. */
__attribute__((constructor)) static void find_decompressors(void) {
  *(void **)&zstd_decompress = find_in_library("libzstd.so.1", "ZSTD_decompress");
  *(void **)&lz4_decompress = find_in_library("liblz4.so.1", "LZ4_decompress_safe");
}

static bool read_fat_entry(const char *entry, struct list *signatures) {
  enum { LZ4 = 0x2000, ZSTD = 0x8000 };
  const char *payload = entry + number_at(entry + 4, 4);
  uint64_t flags = number_at(entry + 40, 8), packed_size = number_at(entry + 16, 4);
  uint64_t size = number_at(entry + (flags & (LZ4 | ZSTD) ? 56 : 8), 8);
  char *image = allocate(size + 1);
  bool unpacked = true;
  if (flags & ZSTD) {
    unpacked = zstd_decompress && zstd_decompress(image, size, payload, packed_size) <= size;
  } else if (flags & LZ4) {
    unpacked = lz4_decompress && lz4_decompress(payload, image, (int)packed_size, (int)size) > 0;
  } else {
    memcpy(image, payload, size);
  }
  bool read = unpacked && image_read(image, signatures);
  free(image);
  return read;
}

/* Every entry holds the same kernels, so the first that can be read will do. */
static bool read_fat_binary(const char *image, struct list *signatures) {
  enum { PTX = 1, CUBIN = 2 };
  const char *entry = image + number_at(image + 6, 2), *end = entry + number_at(image + 8, 8);
  for (; entry < end; entry += number_at(entry + 4, 4) + number_at(entry + 8, 8)) {
    uint64_t kind = number_at(entry, 2);
    if ((kind == PTX || kind == CUBIN) && read_fat_entry(entry, signatures)) return true;
  }
  return false;
}

bool image_read(const void *image, struct list *out_signatures) {
  if (starts_with(image, "\xB1\x43\x62\x46")) { /* nvcc's wrapper, which points to a fat binary */
    return image_read((const void *)number_at((const char *)image + 8, 8), out_signatures);
  }
  if (starts_with(image, "\x50\xED\x55\xBA")) return read_fat_binary(image, out_signatures);
  if (starts_with(image, ELFMAG)) return read_cubin(image, out_signatures);
  return read_ptx(image, out_signatures);
}
