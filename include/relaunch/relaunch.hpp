// A thin wrapper for C++17. A lambda can be a body, a failure is an exception, and objects and
// scopes end with their destructors.
#ifndef RELAUNCH_RELAUNCH_HPP
#define RELAUNCH_RELAUNCH_HPP

#include <cstring>
#include <exception>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "relaunch/relaunch.h"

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

// Makes a stream current on this thread until the scope is destroyed, which must happen on the same
// thread. It does not own the stream. Legal during capture.
class StreamScope {
 public:
  StreamScope(rln_device device, rln_stream stream) {
    check(rln_scope_begin(this, device, stream));
  }
  ~StreamScope() { rln_scope_end(this); }
  StreamScope(const StreamScope &) = delete;
  StreamScope &operator=(const StreamScope &) = delete;
};

// One word of a key: an integer of either sign, or the bits of a floating-point number.
class KeyWord {
 public:
  template <class Number, class = std::enable_if_t<std::is_convertible_v<const Number &, uint64_t>>>
  KeyWord(const Number &number) noexcept {  // NOLINT(google-explicit-constructor)
    static_assert(!std::is_same_v<Number, long double>, "a long double does not fit in a word");
    if constexpr (is_integer<Number>(0)) {
      bits_ = static_cast<uint64_t>(number);
    } else {
      const double real = static_cast<double>(number);
      std::memcpy(&bits_, &real, sizeof bits_);
    }
  }

 private:
  // Unary plus also finds the integer behind an enum or a std::atomic.
  template <class Number, class Promoted = decltype(+std::declval<const Number &>())>
  static constexpr bool is_integer(int) {
    return std::is_integral_v<Promoted>;
  }
  template <class Number>
  static constexpr bool is_integer(long) {
    return false;
  }

  uint64_t bits_ = 0;
};

// Owns an rln_cache. Threads may share it, and each method is legal during capture.
class Cache {
  struct Release {
    void operator()(rln_cache *cache) const noexcept { rln_cache_destroy(cache); }
    void operator()(rln_object *object) const noexcept { rln_object_release(object); }
  };

 public:
  // Collects parameters, in the order of a call's arguments, and their buckets. The names are
  // borrowed until the cache is made. Use each Parameters from one thread at a time.
  class Parameters {
   public:
    using Dimensions = std::vector<rln_bucket_dimension>;

    // Adds a parameter whose argument is passed as it is.
    Parameters &named(const char *name) { return add(name, 0, {}, {}); }
    // Adds one whose tensor goes through a buffer of the cache's, so a new tensor still replays.
    Parameters &copied(const char *name) { return add(name, RLN_PARAMETER_COPY, {}, {}); }
    // Adds one that is copied, and grows in these dimensions. The padding holds the number `fill`.
    template <class Number>
    Parameters &padded(const char *name, Dimensions dimensions, Number fill) {
      static_assert(std::is_arithmetic_v<Number>, "a fill is an integer, a bool or a float");
      rln_value value{};
      if constexpr (std::is_floating_point_v<Number>) {
        value.type_index = RLN_TYPE_FLOAT;
        value.as.real = static_cast<double>(fill);
      } else {
        value.type_index = std::is_same_v<Number, bool> ? RLN_TYPE_BOOL : RLN_TYPE_INT;
        value.as.integer = static_cast<int64_t>(fill);
      }
      return add(name, RLN_PARAMETER_COPY, std::move(dimensions), value);
    }
    // Adds a named size, and the sizes that it is padded to.
    Parameters &bucket(const char *name, std::vector<int64_t> sizes) {
      buckets_.emplace_back(name, std::move(sizes));
      return *this;
    }
    // Sets the dimensions of results that lose their padding.
    Parameters &trim(Dimensions dimensions) {
      trim_ = std::move(dimensions);
      return *this;
    }

   private:
    friend class Cache;
    Parameters &add(const char *name, uint32_t flags, Dimensions padded, rln_value fill) {
      const rln_parameter parameter{name, flags, static_cast<uint32_t>(padded.size()), nullptr,
                                    fill};
      parameters_.emplace_back(parameter, std::move(padded));
      return *this;
    }
    std::vector<std::pair<rln_parameter, Dimensions>> parameters_;
    std::vector<std::pair<const char *, std::vector<int64_t>>> buckets_;
    Dimensions trim_;
  };

  // Makes the arguments of a typed call. A tensor's struct is borrowed until that call returns.
  struct Argument {
    static rln_argument word(uint64_t value) noexcept { return {RLN_ARGUMENT_WORD, 0, {value}}; }
    static rln_argument integer(int64_t value) noexcept {
      rln_argument argument{RLN_ARGUMENT_INTEGER, 0, {}};
      argument.as.integer = value;
      return argument;
    }
    static rln_argument real(double value) noexcept {
      rln_argument argument{RLN_ARGUMENT_REAL, 0, {}};
      argument.as.real = value;
      return argument;
    }
    static rln_argument tensor(const rln_tensor &value) noexcept {
      rln_argument argument{RLN_ARGUMENT_TENSOR, 0, {}};
      argument.as.tensor = &value;
      return argument;
    }
    // A tensor that the body never writes, so a copy of it is not copied back.
    static rln_argument read_only(const rln_tensor &value) noexcept {
      rln_argument argument = tensor(value);
      argument.flags = RLN_ARGUMENT_READ_ONLY;
      return argument;
    }
  };

  // What a typed call reports. The fields are those of rln_outcome, and it owns them.
  struct Outcome {
    uint32_t how;
    rln_reason reason;
    std::string notice;
    // From rln_capture_set_result, or null. If it lies in a copied argument's buffer, its memory
    // lasts only until the cache's next call.
    std::unique_ptr<rln_object, Release> result;

    // Borrows the result as a tensor, and throws if it is not one.
    const rln_tensor &tensor() const {
      const rln_value value = rln_value_of_object(result.get());
      const rln_tensor *found = nullptr;
      check(rln_value_to_tensor(&value, &found));
      return *found;
    }
  };

  explicit Cache(const rln_cache_options *options = nullptr) {
    rln_cache *cache = nullptr;
    check(rln_cache_create(options, &cache));
    cache_.reset(cache);
  }
  // Keeps neither argument. The lists of `parameters` replace any that `options` has.
  explicit Cache(const Parameters &parameters, rln_cache_options options = {}) {
    std::vector<rln_parameter> list;
    std::vector<rln_bucket> buckets;
    list.reserve(parameters.parameters_.size());
    buckets.reserve(parameters.buckets_.size());
    for (const auto &[parameter, padded] : parameters.parameters_) {
      list.emplace_back(parameter).padded = padded.data();
    }
    for (const auto &[name, sizes] : parameters.buckets_) {
      buckets.push_back({name, sizes.data(), sizes.size()});
    }
    options.struct_size = sizeof options;
    options.parameters = list.data();
    options.parameter_count = list.size();
    options.buckets = buckets.data();
    options.bucket_count = buckets.size();
    options.trim = parameters.trim_.data();
    options.trim_count = parameters.trim_.size();
    *this = Cache(&options);
  }
  rln_cache *get() const noexcept { return cache_.get(); }

  // `body(rln_stream)` returns void or a status, and is not kept. Its exception ends the capture
  // like any other failure, and is rethrown here if the eager run throws too. Returns RLN_RAN_*.
  template <class Body>
  uint32_t run(const rln_call &call, Body &&body) {
    return run_words(rln_cache_run, call, body);
  }
  template <class Body>
  uint32_t run(rln_device device, std::initializer_list<KeyWord> key, Body &&body) {
    return run(keyed(device, key), body);
  }
  // `key` is a container of uint64_t in one block, such as a std::vector.
  template <class Words, class Body>
  uint32_t run(rln_device device, const Words &key, Body &&body) {
    return run(keyed(device, key), body);
  }
  template <class Body>
  uint32_t precapture(const rln_call &call, Body &&body) {
    return run_words(rln_cache_precapture, call, body);
  }
  template <class Body>
  uint32_t precapture(rln_device device, std::initializer_list<KeyWord> key, Body &&body) {
    return precapture(keyed(device, key), body);
  }
  template <class Words, class Body>
  uint32_t precapture(rln_device device, const Words &key, Body &&body) {
    return precapture(keyed(device, key), body);
  }

  // As run, with typed arguments: see rln_cache_call. The body is called as
  // `body(rln_stream, const rln_argument *)`, with the cache's buffers in place of copied tensors.
  template <class Body>
  Outcome call(const rln_typed_call &typed, Body &&body) {
    const rln_outcome outcome = invoke(rln_cache_call, typed, body);
    std::unique_ptr<rln_object, Release> result(outcome.result);
    return {outcome.how, outcome.reason, outcome.notice ? outcome.notice : std::string(),
            std::move(result)};
  }
  template <class Body>
  Outcome call(rln_device device, std::initializer_list<rln_argument> arguments, Body &&body) {
    return call({sizeof(rln_typed_call), 0, device, 0, arguments.begin(), arguments.size()}, body);
  }
  // The same, and leaves the key captured.
  template <class Body>
  Outcome precapture_call(rln_device device, std::initializer_list<rln_argument> arguments,
                          Body &&body) {
    return call({sizeof(rln_typed_call), RLN_CALL_PRECAPTURE, device, 0, arguments.begin(),
                 arguments.size()},
                body);
  }

  // The size that `size` is padded to in the named bucket. Throws if it is above the largest.
  int64_t bucket_for(const char *bucket, int64_t size) const {
    int64_t padded = 0;
    check(rln_cache_bucket_for(get(), bucket, size, &padded));
    return padded;
  }

  // The reasons for which calls were not replayed. Their texts are borrowed until the cache ends.
  std::vector<rln_refusal> refusals() const {
    std::vector<rln_refusal> all;
    for (;;) {
      rln_refusal next{};
      next.struct_size = sizeof next;
      const rln_status status = rln_cache_refusal(get(), all.size(), &next);
      if (status == RLN_NOT_FOUND) return all;
      check(status);
      all.push_back(next);
    }
  }

 private:
  static constexpr rln_status kThrew = RLN_FUNCTION_ERROR;

  template <class Words>
  static rln_call keyed(rln_device device, const Words &key) {
    using Word = std::decay_t<decltype(*std::data(key))>;
    static_assert(std::is_same_v<Word, uint64_t> || std::is_same_v<Word, KeyWord>,
                  "a key is a list in braces, or a container of uint64_t or KeyWord");
    return {sizeof(rln_call), 0, device, 0, reinterpret_cast<const uint64_t *>(std::data(key)),
            std::size(key)};
  }

  template <class Body>
  struct Guard {
    Body &body;
    std::exception_ptr thrown;

    // `rest` is the arguments of a typed call, or nothing.
    template <class... Rest>
    static rln_status call(void *context, rln_stream stream, Rest... rest) noexcept {
      Guard &guard = *static_cast<Guard *>(context);
      guard.thrown = nullptr;
      try {
        if constexpr (std::is_void_v<decltype(guard.body(stream, rest...))>) {
          guard.body(stream, rest...);
          return RLN_OK;
        } else {
          return guard.body(stream, rest...);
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

  // The caller owns the outcome's result. A call that fails has none.
  template <class Entry, class Call, class Body>
  rln_outcome invoke(Entry entry, const Call &call, Body &body) {
    Guard<Body> guard{body, nullptr};
    rln_outcome outcome{};
    outcome.struct_size = sizeof outcome;
    const rln_status status = entry(get(), &call, Guard<Body>::call, &guard, &outcome);
    if (status == RLN_OK) return outcome;
    rln_object_release(outcome.result);
    if (guard.thrown && (status == kThrew || status == RLN_CANCELLED)) {
      std::rethrow_exception(guard.thrown);
    }
    throw Error(status, status == RLN_NOT_REPLAYED ? outcome.reason : RLN_REASON_NONE);
  }

  template <class Body>
  uint32_t run_words(decltype(&rln_cache_run) entry, const rln_call &call, Body &body) {
    const rln_outcome outcome = invoke(entry, call, body);
    rln_object_release(outcome.result);
    return outcome.how;
  }

  std::unique_ptr<rln_cache, Release> cache_;
};

}  // namespace relaunch
#endif
