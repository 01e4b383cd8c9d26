#ifndef RLN_TESTS_THROWN_BY_HPP
#define RLN_TESTS_THROWN_BY_HPP

#include "harness.h"

// What `fn` throws, which must be a `Thrown`.
template <class Thrown, class Fn>
Thrown thrown_by(Fn fn) {
  try {
    fn();
  } catch (const Thrown &thrown) {
    return thrown;
  }
  harness_fail(__FILE__, __LINE__, "nothing was thrown");
}

#endif
