/* Reads kernel names and parameter layouts from PTX, cubins and fat binaries. */
#ifndef STANDIN_DRIVER_IMAGE_H_
#define STANDIN_DRIVER_IMAGE_H_

#include <stdbool.h>

#include "driver/support.h"

struct parameter {
  size_t offset, size;
};

struct signature {
  char *name;
  size_t count;
  struct parameter *parameters;
};

struct signature *signature_create(const char *name, size_t name_length);
/* Adds a parameter after the others, at the next multiple of `alignment`. */
void signature_append(struct signature *signature, size_t size, size_t alignment);
void signature_free(struct signature *signature);

/* Appends a signature for each kernel. False if the image may hold kernels that were not read. */
bool image_read(const void *image, struct list *out_signatures);

#endif /* STANDIN_DRIVER_IMAGE_H_ */
