// For C++17: failures as exceptions, and counted objects.
#ifndef RELAUNCH_BASE_HPP
#define RELAUNCH_BASE_HPP

#include <cstring>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "relaunch/base.h"
#include "relaunch/reason.h"

namespace relaunch {

// A copy of this thread's last failure.
class Error : public std::runtime_error {
 public:
  explicit Error(rln_status status, rln_reason reason = RLN_REASON_NONE)
      : std::runtime_error(rln_last_error()),
        status_(status),
        code_(rln_last_driver_code()),
        reason_(reason) {}
  rln_status status() const noexcept { return status_; }
  int32_t driver_code() const noexcept { return code_; }
  // Why a strict cache refused the call. RLN_REASON_NONE for any other failure.
  rln_reason reason() const noexcept { return reason_; }

 private:
  rln_status status_;
  int32_t code_;
  rln_reason reason_;
};

inline void check(rln_status status) {
  if (status != RLN_OK) throw Error(status);
}

// Throw this from a body that must not be run again.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("cancelled") {}
};

// What follows in `detail` is not for programs to use.
namespace detail {

struct ReleaseObject {
  void operator()(rln_object *object) const noexcept { rln_object_release(object); }
};

// An exception on its way through the C library, which sees only a status and a message.
class Thrown {
 public:
  // Calls `function`, which returns void or a status.
  template <class Function, class... Arguments>
  rln_status catch_from(Function &function, Arguments... arguments) noexcept {
    exception_ = nullptr;
    try {
      if constexpr (std::is_void_v<decltype(function(arguments...))>) {
        function(arguments...);
        return RLN_OK;
      } else {
        return function(arguments...);
      }
    } catch (const Cancelled &error) {
      return keep(RLN_CANCELLED, error.what());
    } catch (const std::exception &error) {
      return keep(RLN_FUNCTION_ERROR, error.what());
    } catch (...) {
      return keep(RLN_FUNCTION_ERROR, "an exception that is not a std::exception");
    }
  }

  // Throws the exception again, once, if it may be the cause of `status`.
  void rethrow_for(rln_status status) {
    const std::exception_ptr exception = std::exchange(exception_, nullptr);
    if (exception && status == status_) std::rethrow_exception(exception);
  }

 private:
  rln_status keep(rln_status status, const char *what) noexcept {
    exception_ = std::current_exception();
    status_ = status;
    return rln_set_error(status, nullptr, what);
  }

  std::exception_ptr exception_;
  rln_status status_ = RLN_OK;
};

// A callable for the length of one call into the library.
template <class Function>
struct Callback {
  Function &function;
  Thrown thrown;

  template <class... Arguments>
  static rln_status call(void *context, Arguments... arguments) noexcept {
    Callback &self = *static_cast<Callback *>(context);
    return self.thrown.catch_from(self.function, arguments...);
  }
};

}  // namespace detail

// One reference to a counted object, such as a tensor.
using Object = std::unique_ptr<rln_object, detail::ReleaseObject>;

}  // namespace relaunch
#endif
