/* Flags of an rln_parameter for languages whose calls have keywords. */
#ifndef RLNI_CALL_PARAMETER_FLAGS_H
#define RLNI_CALL_PARAMETER_FLAGS_H

/* The parameters that have either flag come after all the others. */
enum {
  RLNI_PARAMETER_KEYWORD_ONLY = 1 << 29,
  RLNI_PARAMETER_REST = 1 << 30 /* it names the arguments past the last position: args[0], ... */
};

#endif
