/* Random programs, and two ways to run one: on a device through a cache, and on the host. */
#ifndef RLN_TESTS_MODEL_PROGRAMS_H
#define RLN_TESTS_MODEL_PROGRAMS_H

#include <stdbool.h>

#include "relaunch/call.h"

enum { WORDS = 8, OPERANDS = 3, MAX_STEPS = 6, PROGRAMS = 12, INJECTED = RLN_USER_STATUS };

typedef enum { FILL, COPY, ROTATE, UPDATE, FORK, NEST, BREAK, BRANCH, SYNCHRONIZE } step_kind;

typedef struct {
  step_kind kind;
  unsigned first;  /* the operands, from this one on */
  unsigned callee; /* an earlier program */
} step;

typedef struct {
  unsigned step_count;
  step steps[MAX_STEPS];
} program;

typedef enum { OMIT_NOTHING, OMIT_PROGRAM, OMIT_ADDRESS, OMIT_LENGTH, OMIT_SCALAR } omission;

typedef struct {
  rln_device device;
  program programs[PROGRAMS];
  rln_cache *caches[2];
  rln_stream side;
  rln_event event;
  omission omitted; /* from the key, on purpose */
  /* NULL, or else calls are typed, and this kernel is `update`. The parameters are the operands,
   * the scalar, and the address of an outer call's element. */
  rln_object *typed_update;
} machine;

typedef enum { NO_FAULT, REFUSES, FAILS_THERE, IS_CANCELLED } fault_kind;

typedef struct {
  const machine *machine;
  unsigned program;
  void *operands[OPERANDS]; /* they may overlap only in typed calls */
  uint32_t length, scalar;
  const void *element; /* NULL, or where the scalar is on the device */
  uint32_t flags;
  fault_kind fault; /* met just before this step: */
  unsigned fault_step;
} invocation;

unsigned below(unsigned *seed, unsigned limit);
void make_programs(machine *self, unsigned *seed);

rln_object *new_update_kernel(void);
rln_status run_on_device(const invocation *call, bool precaptures);

/* The operands are host arrays. Stops before step `steps`. */
void run_on_host(const invocation *call, unsigned steps);

#endif
