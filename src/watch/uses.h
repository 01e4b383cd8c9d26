/* How a run uses its tensors and its dynamic scalars. That decides whether a graph of it can be
 * given others: see call/bind.h. */
#ifndef RLNI_WATCH_USES_H
#define RLNI_WATCH_USES_H

#include "base/tensor.h"
#include "watch/expressions.h"
#include "watch/verdict.h"

/* A word of a recorded launch that holds an address in `span`, or else the value of `conversion`.
 */
typedef struct {
  uint64_t *word;
  rlni_span span;
  uint32_t conversion;
  uint32_t alignment; /* that the kernel needs of the address, or 0 */
  uint32_t launch, position;
} rlni_patch;

/* A conversion that a front end has set as an argument of a driver's kernel. */
typedef struct {
  const void *kernel;
  uint32_t index, conversion;
} rlni_set_argument;

/* Memory that moves, and the buffer that a recording is to use in its place. */
typedef struct {
  rlni_span given;
  void *buffer;
  rln_object *owner; /* of the buffer; borrowed from the graph */
} rlni_moved_copy;

enum { RLNI_USE_WRITES = 1 }; /* a flag of a range that is used */

/* Starts as zeros, and collects nothing until `verdict` is set. */
typedef struct {
  rlni_verdict *verdict;
  rlni_ranges used; /* memory that the run has not made */
  rlni_ranges guarded, pinned, copyable;
  RLNI_VECTOR(rlni_moved_copy) copies;
  bool pins_all;
  RLNI_VECTOR(rlni_patch) patches;
  char *recorded_args; /* where the recording keeps those of the last host launch, or NULL */
  RLNI_VECTOR(rlni_span) results; /* temporaries that each replay makes anew */

  rlni_expressions expressions;
  RLNI_VECTOR(rlni_set_argument) set_arguments;
  const uint32_t *conversions; /* one for each argument of the kernel being called, or NULL */
  uint64_t looked_at;          /* a bit for each dynamic scalar whose value has decided something */
  uint64_t first_looked_at;
  bool is_repeating; /* a loop is past its first iteration, in which each look was noted */
  rlni_refusal look; /* its text is what first looked at one, and its note says where */
} rlni_uses;

void rlni_uses_clear(rlni_uses *uses);

/* If any of these runs out of memory, the run fails. */

void rlni_uses_add(rlni_uses *uses, rlni_span span, uint32_t flags);
void rlni_uses_add_guarded(rlni_uses *uses, rlni_span span);
void rlni_uses_patch(rlni_uses *uses, rlni_patch patch);

/* For the address in `span` that is at this offset in the arguments of the last host launch. */
void rlni_uses_patch_address(rlni_uses *uses, size_t offset, rlni_span span);

/* The run depends on where this memory is, so its address must stay in the key. */
void rlni_uses_pin(rlni_uses *uses, rlni_span span);
bool rlni_uses_pins(const rlni_uses *uses, rlni_span span);

/* A front end will have the run use a copy in place of this memory, if it is given one. */
void rlni_uses_allow_copy(rlni_uses *uses, rlni_span span);

/* `what`, such as "a comparison", has used the value of an expression with these inputs. */
void rlni_uses_look(rlni_uses *uses, uint64_t inputs, const char *what);

/* Gives the conversion of an expression for a kernel's parameter. If there can be none it gives 0,
 * and the expression counts as looked at. */
uint32_t rlni_uses_convert(rlni_uses *uses, uint32_t expression, rln_dtype dtype, size_t launch,
                           uint32_t position);

/* A `conversion` of 0 says that the argument is an ordinary value again. */
void rlni_uses_set_argument(rlni_uses *uses, const void *kernel, uint32_t index,
                            uint32_t conversion);
uint32_t rlni_uses_find_argument(const rlni_uses *uses, const void *kernel, uint32_t index);

#endif
