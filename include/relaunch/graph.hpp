// For C++17: stream scopes, loops and branches, and what a body can say to the capture around it.
#ifndef RELAUNCH_GRAPH_HPP
#define RELAUNCH_GRAPH_HPP

#include "relaunch/base.hpp"
#include "relaunch/control.h"
#include "relaunch/graph.h"

namespace relaunch {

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

namespace detail {

template <class Owned>
void destroy(void *owned) noexcept {
  delete static_cast<Owned *>(owned);
}

// A graph break outlives the call that made it, and runs on the thread of each later call.
inline thread_local Thrown thrown_by_break;

}  // namespace detail

// Loops and branches: see control.h. `body(rln_stream)` returns void or a status, and is not kept.
// Its exception is rethrown here. The flag's memory must outlive any graph of it.
template <class Body>
void while_loop(const rln_tensor &flag, const Body &body, uint64_t max_iterations = RLN_NO_LIMIT) {
  detail::Callback<const Body> callback{body, {}};
  const rln_status status =
      rln_while_loop(&flag, nullptr, max_iterations, detail::Callback<const Body>::call, &callback);
  callback.thrown.rethrow_for(status);
  check(status);
}

template <class Then, class Otherwise>
void cond(const rln_tensor &flag, const Then &then, const Otherwise &otherwise) {
  struct Bodies {
    const Then &then;
    const Otherwise &otherwise;
    detail::Thrown thrown;
  } bodies{then, otherwise, {}};
  const rln_body first = [](void *context, rln_stream stream) noexcept {
    Bodies &self = *static_cast<Bodies *>(context);
    return self.thrown.catch_from(self.then, stream);
  };
  const rln_body second = [](void *context, rln_stream stream) noexcept {
    Bodies &self = *static_cast<Bodies *>(context);
    return self.thrown.catch_from(self.otherwise, stream);
  };
  const rln_status status = rln_cond(&flag, nullptr, first, second, &bodies);
  bodies.thrown.rethrow_for(status);
  check(status);
}

template <class Then>
void cond(const rln_tensor &flag, const Then &then) {
  cond(flag, then, [](rln_stream) {});
}

// The rest are for a body, on the thread that runs it, and are legal during capture.

// Makes a graph break: see rln_capture_break. `function(rln_stream)` returns void or a status, and
// its exception reaches the caller of the cache. It is moved into the graph, so whatever it refers
// to must last as long as the graph.
template <class Function>
void graph_break(rln_device device, const char *name, Function function) {
  const rln_body call = [](void *context, rln_stream stream) noexcept {
    return detail::thrown_by_break.catch_from(*static_cast<Function *>(context), stream);
  };
  const rln_status status = rln_capture_break(device, name, call, new Function(std::move(function)),
                                              detail::destroy<Function>);
  if (status != RLN_OK) detail::thrown_by_break.rethrow_for(status);
  check(status);
}

// Keeps `owner`, such as a std::shared_ptr or a std::vector, until the work that may use it has
// ended: see rln_capture_hold. It may be destroyed on any thread. Returns the one that is kept.
template <class Owner>
Owner &hold(Owner owner) {
  auto held = std::make_unique<Owner>(std::move(owner));
  check(rln_capture_hold(held.get(), detail::destroy<Owner>));
  return *held.release();
}

// Makes `result` the outcome of this run, and of each replay of it. It takes its own reference.
inline void set_result(const Object &result) { check(rln_capture_set_result(result.get())); }

}  // namespace relaunch
#endif
