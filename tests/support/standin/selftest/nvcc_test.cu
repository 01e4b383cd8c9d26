// An ordinary <<<>>> program, whose kernels get their values from twins built of the same source.
#include <cstring>
#include <thread>
#include <vector>

#include "selftest/harness.h"
#include "selftest/kernels.cu"
#include "standin.h"

struct Pair {
  short first, second;
};

struct Large {
  char bytes[5000];
};

__global__ void without_twin(char, Pair, double) {}
__global__ void large_without_twin(Large, int) {}

template <typename T>
static T *count_on_device(int count) {
  std::vector<T> values;
  for (int i = 0; i < count; ++i) values.push_back(i);
  T *device;
  OK(cudaMalloc(&device, count * sizeof(T)));
  OK(cudaMemcpy(device, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}

template <typename T>
static T fetch(const T *device) {
  T value;
  OK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

static void captured_launches_replay_with_real_values() {
  float *x = count_on_device<float>(512), *y = count_on_device<float>(512);
  float *total = count_on_device<float>(1);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  axpy<<<3, 64, 0, stream>>>(512, 2, x, y);
  tree_sum<float, 256><<<2, 256, 0, stream>>>(y, total);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&exec, graph));
  for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(exec, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(fetch(total), (3 + 5) * 511 * 512 / 2);
  EXPECT(standin_kernels_run(), 4);
}

static void a_kernel_ends_its_own_loop() {
  int *value = count_on_device<int>(97) + 96;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t exec;
  cudaGraphNodeParams params{};
  params.type = cudaGraphNodeTypeConditional;
  params.conditional.type = cudaGraphCondTypeWhile;
  params.conditional.size = 1;
  OK(cudaStreamCreate(&stream));
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&params.conditional.handle, graph, 1,
                                      cudaGraphCondAssignDefault));
  OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &params));
  OK(cudaStreamBeginCaptureToGraph(stream, params.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                   cudaStreamCaptureModeGlobal));
  halve_while_even<<<1, 1, 0, stream>>>(params.conditional.handle, value);
  OK(cudaStreamEndCapture(stream, nullptr));
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphLaunch(exec, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(fetch(value), 3);
  EXPECT(standin_kernels_run(), 5);
}

static void barriers_work_on_several_host_threads() {
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([] {
      int *values = count_on_device<int>(1024), *total = count_on_device<int>(1);
      for (int round = 0; round < 20; ++round) {
        tree_sum<int, 256><<<4, 256>>>(values, total);
        EXPECT(fetch(total), (round + 1) * 1023 * 1024 / 2);
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
}

static void a_warp_shuffles_while_another_waits() {
  int *total = count_on_device<int>(1);
  second_warp_sum<<<1, 64>>>(total);
  EXPECT(fetch(total), (32 + 63) * 16);
}

static void threads_that_returned_do_not_hold_up_a_barrier() {
  int *values = count_on_device<int>(16);
  reverse_later_rows<<<1, dim3(4, 4)>>>(values);
  for (int i = 0; i < 16; ++i) EXPECT(fetch(values + i), i < 4 ? i : 19 - i);
}

static void arguments_are_sized_from_the_device_code() {
  standin_trace_start();
  without_twin<<<1, 1>>>(1, Pair{2, 3}, 1.0);
  large_without_twin<<<1, 1>>>(Large{}, 7);
  OK(cudaDeviceSynchronize());
  CHECK(strstr(standin_trace(), " args=01,02000300,000000000000f03f\n"));
  const char *large = strrchr(standin_trace(), '=') + 1;
  EXPECT(strspn(large, "0"), 2 * sizeof(Large));
  OK(strcmp(large + 2 * sizeof(Large), ",07000000\n"));
}

static void a_bad_launch_becomes_the_last_error() {
  without_twin<<<1, 2048>>>(1, Pair{}, 1.0);
  CHECK(cudaGetLastError() != cudaSuccess);
  OK(cudaDeviceSynchronize());
  EXPECT(standin_kernels_run(), 0);
}

int main() {
  static const test tests[] = {
      TEST(captured_launches_replay_with_real_values),
      TEST(a_kernel_ends_its_own_loop),
      TEST(barriers_work_on_several_host_threads),
      TEST(a_warp_shuffles_while_another_waits),
      TEST(threads_that_returned_do_not_hold_up_a_barrier),
      TEST(arguments_are_sized_from_the_device_code),
      TEST(a_bad_launch_becomes_the_last_error),
  };
  return run_tests(tests, sizeof tests / sizeof *tests);
}
