/* A list of launches with their arguments: what two runs are compared by, and what is drawn. */
#ifndef RLNI_WATCH_TRACE_H
#define RLNI_WATCH_TRACE_H

#include "base/containers.h"

typedef enum {
  RLNI_TRACE_INT,
  RLNI_TRACE_FLOAT, /* a double's bits */
  RLNI_TRACE_ADDRESS,
  RLNI_TRACE_LAYOUT, /* a digest of shape, strides and dtype */
  RLNI_TRACE_DIGEST, /* of any other value */
  RLNI_TRACE_WORD32, /* untyped */
  RLNI_TRACE_WORD64,
  RLNI_TRACE_MEMBER, /* an untyped word of a struct, which may be padding */
  RLNI_TRACE_GRID,   /* x | y << 32 | z << 48 */
  RLNI_TRACE_BLOCK,
  RLNI_TRACE_OFFSET,
  RLNI_TRACE_SHARED
} rlni_trace_kind;

/* The top bits of a name. One without either is that of memory which the run made. */
#define RLNI_NAME_OF_ARGUMENT (UINT64_C(1) << 63)
#define RLNI_NAME_OF_EXPRESSION (UINT64_C(1) << 62)

typedef struct {
  uint64_t bits;
  uint64_t name;     /* if the bits may differ in the next run, what stays the same; otherwise 0 */
  uint32_t position; /* from 1 */
  uint32_t kind;
} rlni_trace_argument;

/* A loop is WHILE, its body and END_WHILE. A branch is IF, a body, ELSE, a body and END_IF. */
typedef enum {
  RLNI_TRACE_LAUNCH,
  RLNI_TRACE_BREAK,
  RLNI_TRACE_WHILE,
  RLNI_TRACE_IF,
  RLNI_TRACE_ELSE,
  RLNI_TRACE_END_WHILE,
  RLNI_TRACE_END_IF
} rlni_trace_role;

typedef struct {
  const void *identity; /* of the code; NULL if the name says it all */
  uint32_t name, first, count;
  uint8_t role;
  bool skips_body; /* the run did not reach the body that begins here */
} rlni_trace_launch;

typedef struct {
  uint32_t from, to;
} rlni_trace_edge;

typedef struct {
  RLNI_VECTOR(rlni_trace_launch) launches;
  RLNI_VECTOR(rlni_trace_argument) arguments;
  RLNI_VECTOR(rlni_trace_edge) edges;
  RLNI_VECTOR(char) names;
  bool has_edges;  /* else each launch follows the one before */
  bool incomplete; /* memory ran out */
} rlni_trace;

/* A NULL name is looked up from `identity` when it is needed. */
void rlni_trace_add_launch(rlni_trace *trace, const char *name, const void *identity);
void rlni_trace_add_argument(rlni_trace *trace, rlni_trace_argument argument);
void rlni_trace_add_edge(rlni_trace *trace, size_t from, size_t to);

/* These change the last entry. */
void rlni_trace_set_role(rlni_trace *trace, rlni_trace_role role);
void rlni_trace_skip_body(rlni_trace *trace);

/* The marker that ends the body which begins with the marker at `index`. */
size_t rlni_trace_body_end(const rlni_trace *trace, size_t index);

/* Untyped bytes as words; those that point into `temporaries` are marked so. */
void rlni_trace_add_bytes(rlni_trace *trace, uint32_t position, const void *bytes, size_t size,
                          const rlni_ranges *temporaries);

typedef struct {
  char text[160];
} rlni_launch_name;
rlni_launch_name rlni_trace_name(const rlni_trace *trace, size_t launch);

/* Whether they differ; if so, the first difference in words. A body that `was` skipped is
 * not compared. */
bool rlni_trace_differs(const rlni_trace *was, const rlni_trace *now, bool compare_structs,
                        char *out_text, size_t capacity);

size_t rlni_trace_bytes(const rlni_trace *trace);
void rlni_trace_clear(rlni_trace *trace);

#endif
