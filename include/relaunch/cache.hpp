// For C++17: the graph cache, with lambdas as bodies.
#ifndef RELAUNCH_CACHE_HPP
#define RELAUNCH_CACHE_HPP

#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <string>
#include <vector>

#include "relaunch/call.h"
#include "relaunch/graph.hpp"

namespace relaunch {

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

// Owns an rln_cache. Threads may share it, and each method but `clear` is legal during capture.
class Cache {
  struct Release {
    void operator()(rln_cache *cache) const noexcept { rln_cache_destroy(cache); }
  };

 public:
  // Collects the fields of rln_cache_options. The names are borrowed until the cache is made. Use
  // each Options from one thread at a time.
  class Options {
   public:
    // Throws where a call would run eagerly for any reason but warm-up.
    Options &strict() { return set(fields_.flags, fields_.flags | RLN_CACHE_STRICT); }
    // Records every call, and updates one executable in place.
    Options &update() { return set(fields_.flags, fields_.flags | RLN_CACHE_UPDATE); }
    Options &max_graphs(uint32_t count) { return set(fields_.max_graphs, count); }
    Options &max_bytes(uint64_t bytes) { return set(fields_.max_bytes, bytes); }
    // Records every Nth hit again, and compares.
    Options &check(uint32_t every) { return set(fields_.check, every); }
    Options &capture_mode(uint32_t mode) { return set(fields_.capture_mode, mode); }
    Options &name(const char *text) { return set(fields_.name, text); }
    // Sets what `explain` calls each word of a key.
    Options &word_names(std::vector<const char *> names) {
      return set(word_names_, std::move(names));
    }

   private:
    friend class Cache;
    template <class Field>
    Options &set(Field &field, Field value) {
      field = std::move(value);
      return *this;
    }
    rln_cache_options view() const {
      rln_cache_options options = fields_;
      options.struct_size = sizeof options;
      options.word_names = word_names_.data();
      options.word_name_count = static_cast<uint32_t>(word_names_.size());
      return options;
    }
    rln_cache_options fields_{};
    std::vector<const char *> word_names_;
  };

  // Collects parameters, in the order of a call's arguments, and their buckets. The names are
  // borrowed until the cache is made. Use each Parameters from one thread at a time.
  class Parameters {
   public:
    using Dimensions = std::vector<rln_bucket_dimension>;

    // Adds a parameter whose argument is passed as it is.
    Parameters &named(const char *name) { return add(name, 0, {}, {}); }
    // Adds one whose tensor one graph may use at any address: see RLN_PARAMETER_MOVES.
    Parameters &moving(const char *name) { return add(name, RLN_PARAMETER_MOVES, {}, {}); }
    // Adds a number that is not in the key. The body gets a tensor of one `Element` in its place.
    template <class Element>
    Parameters &dynamic(const char *name) {
      static_assert(std::is_arithmetic_v<Element> && !std::is_same_v<Element, bool> &&
                        sizeof(Element) <= sizeof(uint64_t),
                    "a dynamic scalar is an integer, a float or a double");
      constexpr uint8_t code = std::is_floating_point_v<Element> ? RLN_DTYPE_FLOAT
                               : std::is_signed_v<Element>       ? RLN_DTYPE_INT
                                                                 : RLN_DTYPE_UINT;
      return add(name, RLN_PARAMETER_DYNAMIC, {}, {}, {code, 8 * sizeof(Element), 1});
    }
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
    Parameters &add(const char *name, uint32_t flags, Dimensions padded, rln_value fill,
                    rln_dtype dtype = {}) {
      const rln_parameter parameter{name,    flags, static_cast<uint32_t>(padded.size()),
                                    nullptr, fill,  dtype};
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
    Object result;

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
  // These keep no argument.
  explicit Cache(const Options &options) : Cache(Parameters(), options) {}
  explicit Cache(const Parameters &parameters) : Cache(parameters, Options()) {}
  Cache(const Parameters &parameters, const Options &given) {
    rln_cache_options options = given.view();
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
  // `body(rln_stream, const rln_argument *)`, with the cache's buffers in place of copied tensors
  // and of dynamic scalars.
  template <class Body>
  Outcome call(const rln_typed_call &typed, Body &&body) {
    const rln_outcome outcome = invoke(rln_cache_call, typed, body);
    Object result(outcome.result);
    return {outcome.how, outcome.reason, outcome.notice ? outcome.notice : std::string(),
            std::move(result)};
  }
  template <class Body>
  Outcome call(rln_device device, std::initializer_list<rln_argument> arguments, Body &&body) {
    return call(listed(0, device, arguments), body);
  }
  // `arguments` is a container of rln_argument in one block, such as a std::vector.
  template <class Arguments, class Body>
  Outcome call(rln_device device, const Arguments &arguments, Body &&body) {
    return call(listed(0, device, arguments), body);
  }
  // The same, and these leave the key captured.
  template <class Body>
  Outcome precapture_call(rln_device device, std::initializer_list<rln_argument> arguments,
                          Body &&body) {
    return call(listed(RLN_CALL_PRECAPTURE, device, arguments), body);
  }
  template <class Arguments, class Body>
  Outcome precapture_call(rln_device device, const Arguments &arguments, Body &&body) {
    return call(listed(RLN_CALL_PRECAPTURE, device, arguments), body);
  }

  // Once sealed, only a precapture adds graphs, and none is evicted.
  void seal() noexcept { rln_cache_seal(get()); }
  void unseal() noexcept { rln_cache_unseal(get()); }
  // Waits for replays under way, destroys every graph and buffer, and forgets every key.
  void clear() { check(rln_cache_clear(get())); }

  // Calls `make()`, which returns an Object, once for each index and device: see
  // rln_cache_allocation. The cache keeps that object, and gives the caller a reference to it.
  template <class Make>
  Object allocation(rln_device device, uint64_t index, Make &&make) {
    auto fill = [&make](rln_object **out_object) { *out_object = make().release(); };
    detail::Callback<decltype(fill)> callback{fill, {}};
    rln_object *object = nullptr;
    const rln_status status =
        rln_cache_allocation(get(), device, index, decltype(callback)::call, &callback, &object);
    callback.thrown.rethrow_for(status);
    check(status);
    return Object(object);
  }

  rln_stats stats() const {
    rln_stats counts{};
    counts.struct_size = sizeof counts;
    check(rln_cache_stats(get(), &counts));
    return counts;
  }
  // Why calls were not replayed, in words; and the graphs, in Graphviz's language.
  std::string explain() const { return text_from(rln_cache_explain); }
  std::string to_dot() const { return text_from(rln_cache_to_dot); }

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
  template <class Words>
  static rln_call keyed(rln_device device, const Words &key) {
    using Word = std::decay_t<decltype(*std::data(key))>;
    static_assert(std::is_same_v<Word, uint64_t> || std::is_same_v<Word, KeyWord>,
                  "a key is a list in braces, or a container of uint64_t or KeyWord");
    return {sizeof(rln_call), 0, device, 0, reinterpret_cast<const uint64_t *>(std::data(key)),
            std::size(key)};
  }

  template <class Arguments>
  static rln_typed_call listed(uint32_t flags, rln_device device, const Arguments &arguments) {
    return {sizeof(rln_typed_call), flags, device, 0, std::data(arguments), std::size(arguments)};
  }

  std::string text_from(rln_status (*write)(rln_cache *, char **)) const {
    char *text = nullptr;
    check(write(get(), &text));
    const std::unique_ptr<char, void (*)(void *)> owner(text, std::free);
    return text;
  }

  // The caller owns the outcome's result. A call that fails has none.
  template <class Entry, class Call, class Body>
  rln_outcome invoke(Entry entry, const Call &call, Body &body) {
    detail::Callback<Body> callback{body, {}};
    rln_outcome outcome{};
    outcome.struct_size = sizeof outcome;
    const rln_status status = entry(get(), &call, decltype(callback)::call, &callback, &outcome);
    if (status == RLN_OK) return outcome;
    rln_object_release(outcome.result);
    callback.thrown.rethrow_for(status);
    detail::thrown_by_break.rethrow_for(status);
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
