// A thin guard for C++17: lambdas as bodies, exceptions for statuses, and scopes that end.
#ifndef RELAUNCH_RELAUNCH_HPP
#define RELAUNCH_RELAUNCH_HPP

#include <exception>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "relaunch/relaunch.h"

namespace relaunch {

// This thread's last failure, copied.
class Error : public std::runtime_error {
 public:
  explicit Error(rln_status status)
      : std::runtime_error(rln_last_error()), status_(status), code_(rln_last_driver_code()) {}
  rln_status status() const noexcept { return status_; }
  int32_t driver_code() const noexcept { return code_; }

 private:
  rln_status status_;
  int32_t code_;
};

inline void check(rln_status status) {
  if (status != RLN_OK) throw Error(status);
}

// Throw this from a body that must not be run again.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("cancelled") {}
};

// Makes a stream, which it does not own, current until it is destroyed, on the thread that made it.
// Legal during capture.
class StreamScope {
 public:
  StreamScope(rln_device device, rln_stream stream) {
    check(rln_scope_begin(this, device, stream));
  }
  ~StreamScope() { rln_scope_end(this); }
  StreamScope(const StreamScope &) = delete;
  StreamScope &operator=(const StreamScope &) = delete;
};

// Owns an rln_cache. Threads and captures: as in cache.h.
class Cache {
 public:
  explicit Cache(const rln_cache_options *options = nullptr) {
    rln_cache *cache = nullptr;
    check(rln_cache_create(options, &cache));
    cache_.reset(cache);
  }
  rln_cache *get() const noexcept { return cache_.get(); }

  // `body(rln_stream)` returns void or a status, and is not kept. Its exception ends the capture
  // like any other failure, and is rethrown here if the eager run throws too. Returns RLN_RAN_*.
  template <class Body>
  uint32_t run(const rln_call &call, Body &&body) {
    return invoke(rln_cache_run, call, body);
  }
  template <class Body>
  uint32_t run(rln_device device, std::initializer_list<uint64_t> key, Body &&body) {
    return run(rln_call{sizeof(rln_call), 0, device, 0, key.begin(), key.size()}, body);
  }
  template <class Body>
  uint32_t precapture(const rln_call &call, Body &&body) {
    return invoke(rln_cache_precapture, call, body);
  }
  template <class Body>
  uint32_t precapture(rln_device device, std::initializer_list<uint64_t> key, Body &&body) {
    return precapture(rln_call{sizeof(rln_call), 0, device, 0, key.begin(), key.size()}, body);
  }

 private:
  static constexpr rln_status kThrew = RLN_FUNCTION_ERROR;

  template <class Body>
  struct Guard {
    Body &body;
    std::exception_ptr thrown;

    static rln_status call(void *context, rln_stream stream) noexcept {
      Guard &guard = *static_cast<Guard *>(context);
      guard.thrown = nullptr;
      try {
        if constexpr (std::is_void_v<decltype(guard.body(stream))>) {
          guard.body(stream);
          return RLN_OK;
        } else {
          return guard.body(stream);
        }
      } catch (const Cancelled &error) {
        return guard.fail(RLN_CANCELLED, error.what());
      } catch (const std::exception &error) {
        return guard.fail(kThrew, error.what());
      } catch (...) {
        return guard.fail(kThrew, "an exception that is not a std::exception");
      }
    }
    rln_status fail(rln_status status, const char *what) noexcept {
      thrown = std::current_exception();
      return rln_set_error(status, nullptr, what);
    }
  };

  template <class Body>
  uint32_t invoke(decltype(&rln_cache_run) entry, const rln_call &call, Body &body) {
    Guard<Body> guard{body, nullptr};
    rln_outcome outcome{};
    outcome.struct_size = sizeof outcome;
    const rln_status status = entry(get(), &call, Guard<Body>::call, &guard, &outcome);
    rln_object_release(outcome.result);
    if (guard.thrown && (status == kThrew || status == RLN_CANCELLED)) {
      std::rethrow_exception(guard.thrown);
    }
    check(status);
    return outcome.how;
  }

  struct Destroy {
    void operator()(rln_cache *cache) const noexcept { rln_cache_destroy(cache); }
  };
  std::unique_ptr<rln_cache, Destroy> cache_;
};

}  // namespace relaunch
#endif
