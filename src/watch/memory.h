/* The kinds of memory that a watched run tells apart. */
#ifndef RLNI_WATCH_MEMORY_H
#define RLNI_WATCH_MEMORY_H

typedef enum {
  RLNI_MEMORY_OUTSIDE,   /* it was there before the run, and is not an argument */
  RLNI_MEMORY_ARGUMENT,  /* the graph must not keep it alive */
  RLNI_MEMORY_TEMPORARY, /* the run made it, and a launch has used it */
  RLNI_MEMORY_UNUSED     /* the run made it, and no launch has used it yet */
} rlni_memory_kind;

/* What is known of memory that the run has just made. */
enum {
  RLNI_NEW_ON_HOST = 1,
  RLNI_NEW_BLANK = 2,  /* it is uninitialized host memory, so it may be filled with the pattern */
  RLNI_NEW_COUNTED = 4 /* its bytes are counted elsewhere; otherwise they are at its first use */
};

#endif
