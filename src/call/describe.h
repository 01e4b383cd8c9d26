/* Tells the rest of the core what a key's words mean. */
#ifndef RLNI_CALL_DESCRIBE_H
#define RLNI_CALL_DESCRIBE_H

#include "call/parameters.h"
#include "watch/watch.h"

/* Says what it means that this word of the key changed: "argument 'x' changed address". */
void rlni_describe_change(const rlni_parameters *parameters, const rln_call *key, size_t word,
                          char *out_text, size_t capacity);

/* Declares each of the call's tensors to a run as an argument. */
void rlni_declare_arguments(const rlni_parameters *parameters, const rln_call *key,
                            rlni_watch *watch);

#endif
