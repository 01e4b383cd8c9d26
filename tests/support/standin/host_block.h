// Runs the threads of one CUDA block on one host thread. Part of host_cuda.h.
//
// Threads run in turn on the caller's stack. The first to wait at a barrier becomes the leader: it
// gives each later thread a fibre, and runs those whenever it has to wait. A kernel with no barrier
// therefore never makes a fibre.
#ifndef STANDIN_HOST_BLOCK_H_
#define STANDIN_HOST_BLOCK_H_

#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

struct uint3 {
  unsigned x, y, z;
};

inline thread_local uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace standin {

constexpr unsigned kWarpSize = 32;

class Block {
 public:
  static Block &Current() {
    // Never destroyed: queued work can run after a thread's destructors have.
    alignas(Block) static thread_local char storage[sizeof(Block)];
    static thread_local Block *block = new (storage) Block;
    return *block;
  }

  void Run(void (*thread)(void **), void **params) {
    thread_ = thread;
    params_ = params;
    size_ = blockDim.x * blockDim.y * blockDim.z;
    whole_block_ = {size_};
    for (unsigned first = 0; first < size_; first += kWarpSize) {
      warps_[first / kWarpSize] = {std::min(kWarpSize, size_ - first)};
    }
    for (leader_ = 0; leader_ < size_ && fibres_.empty(); ++leader_) {
      Become(leader_);
      RunThread();
      while (!fibres_.empty() && whole_block_.expected) RunFibres();
    }
    if (!fibres_.empty()) ReturnFibres();
  }

  unsigned lane() const { return rank_ % kWarpSize; }
  void WaitForBlock() { Wait(whole_block_); }
  void WaitForWarp() { Wait(warps_[rank_ / kWarpSize]); }

  // Offers `value`, and returns that of `source_lane`, or its own if there is no such lane.
  template <typename T>
  T Exchange(T value, unsigned source_lane) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    std::memcpy(&offers_[rank_], &value, sizeof value);
    WaitForWarp();
    unsigned source = rank_ - lane() + source_lane;
    if (source_lane < kWarpSize && source < size_) {
      std::memcpy(&value, &offers_[source], sizeof value);
    }
    WaitForWarp();
    return value;
  }

 private:
  static constexpr unsigned kMaxThreads = 1024;
  static constexpr size_t kStackBytes = 64 << 10;

  struct Barrier {
    unsigned expected = 0, arrived = 0, round = 0;

    void OpenIfFull() {
      if (arrived < expected) return;
      arrived = 0;
      ++round;
    }
  };

  struct Fibre {
    void *resume_point[5];
    bool started = false, finished = false;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
  };

  // Fibres are parked between blocks, and any host thread may take them.
  struct Pool {
    std::mutex lock;
    std::vector<Fibre *> idle;
  };

  static Pool &SharedPool() {
    static Pool *pool = new Pool;
    return *pool;
  }

  void TakeFibres() {
    Pool &pool = SharedPool();
    std::lock_guard<std::mutex> guard(pool.lock);
    for (unsigned rank = leader_ + 1; rank < size_; ++rank) {
      if (pool.idle.empty()) pool.idle.push_back(new Fibre);
      fibres_.push_back(pool.idle.back());
      fibres_.back()->finished = false;
      pool.idle.pop_back();
    }
  }

  void ReturnFibres() {
    Pool &pool = SharedPool();
    std::lock_guard<std::mutex> guard(pool.lock);
    pool.idle.insert(pool.idle.end(), fibres_.begin(), fibres_.end());
    fibres_ = std::vector<Fibre *>();
  }

  void Become(unsigned rank) {
    rank_ = rank;
    threadIdx = {rank % blockDim.x, rank / blockDim.x % blockDim.y, rank / blockDim.x / blockDim.y};
  }

  void RunThread() {
    thread_(params_);
    for (Barrier *barrier : {&whole_block_, &warps_[rank_ / kWarpSize]}) {
      --barrier->expected;
      barrier->OpenIfFull();
    }
    progressed_ = true;
  }

  void Wait(Barrier &barrier) {
    unsigned round = barrier.round;
    ++barrier.arrived;
    barrier.OpenIfFull();
    progressed_ = true;
    while (barrier.round == round) {
      if (rank_ == leader_) {
        RunFibres();
      } else {
        Switch(running_->resume_point, leader_point_);
      }
    }
  }

  void RunFibres() {
    if (fibres_.empty()) TakeFibres();
    progressed_ = false;
    for (size_t i = 0; i < fibres_.size(); ++i) {
      running_ = fibres_[i];
      if (running_->finished) continue;
      Become(leader_ + 1 + static_cast<unsigned>(i));
      if (running_->started) {
        Switch(leader_point_, running_->resume_point);
      } else {
        Start(leader_point_, running_);
      }
    }
    Become(leader_);
    if (progressed_) return;
    std::fputs("stand-in: a kernel's threads wait at different barriers\n", stderr);
    std::abort();
  }

#if __has_cpp_attribute(gnu::noipa)
#define STANDIN_OPAQUE gnu::noipa
#else
#define STANDIN_OPAQUE gnu::noinline
#endif

  // Out of line, so that no address of a thread-local is kept while the fibre is parked.
  [[STANDIN_OPAQUE]] static Block &RunOnFibre() {
    Block &block = Current();
    block.RunThread();
    block.running_->finished = true;
    return block;
  }

  // The compiler's jumps, since swapcontext makes a system call each time. Sanitizers would take
  // them for the unwinding of one stack.
#define STANDIN_SWITCHES_STACK [[STANDIN_OPAQUE, gnu::no_sanitize_address, gnu::no_sanitize_thread]]

  STANDIN_SWITCHES_STACK static void FibreMain() {
    for (;;) {
      Block &block = RunOnFibre();
      Switch(block.running_->resume_point, block.leader_point_);
    }
  }

  STANDIN_SWITCHES_STACK static void Jump(void **to) { __builtin_longjmp(to, 1); }

  STANDIN_SWITCHES_STACK static void Switch(void **from, void **to) {
    if (!__builtin_setjmp(from)) Jump(to);
  }

  STANDIN_SWITCHES_STACK static void Start(void **from, Fibre *fibre) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibre->stack.get();
    context.uc_stack.ss_size = kStackBytes;
    context.uc_link = nullptr;
    makecontext(&context, FibreMain, 0);
    fibre->started = true;
    if (!__builtin_setjmp(from)) setcontext(&context);
  }

#undef STANDIN_SWITCHES_STACK

  void (*thread_)(void **) = nullptr;
  void **params_ = nullptr;
  unsigned size_ = 0, rank_ = 0, leader_ = 0;
  bool progressed_ = false;
  Barrier whole_block_, warps_[kMaxThreads / kWarpSize];
  uint64_t offers_[kMaxThreads];
  std::vector<Fibre *> fibres_;  // for the ranks after the leader's
  Fibre *running_ = nullptr;
  void *leader_point_[5];
};

}  // namespace standin

#endif  // STANDIN_HOST_BLOCK_H_
