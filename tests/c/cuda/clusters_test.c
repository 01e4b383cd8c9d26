/* An update would leave a kernel its old clusters, so a call that changes them is instantiated. */
#include <dlfcn.h>
#include <stdlib.h>

#include "fixture.h"

static const char PTX[] =
    ".version 7.8\n"
    ".target sm_90\n"
    ".address_size 64\n"
    ".visible .entry cluster_size(.param .u64 out) {\n"
    "  .reg .u64 %out;\n"
    "  .reg .u32 %size;\n"
    "  .reg .f32 %number;\n"
    "  ld.param.u64 %out, [out];\n"
    "  mov.u32 %size, %cluster_nctarank;\n"
    "  cvt.rn.f32.u32 %number, %size;\n"
    "  st.f32 [%out], %number;\n"
    "  ret;\n"
    "}\n";

static void twin(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)grid, (void)block;
  unsigned (*size)(void) = dlsym(RTLD_DEFAULT, "standin_cluster_size");
  **(float **)params[0] = (float)size();
}

static CUfunction kernel;
static CUstream side;
static CUevent event;
static CUdeviceptr outputs[2];
static rln_cache *cache;

/* A device before compute capability 9.0 has no clusters, and nothing to test. */
static void set_up(void) {
  CUmodule module;
  use_device(0);
  use_new_stream();
  register_twin("cluster_size", twin, 1, (size_t[]){8});
  const CUresult loaded = cuModuleLoadData(&module, PTX);
  ON_STANDIN(OK(loaded));
  if (loaded) exit(0);
  OK(cuModuleGetFunction(&kernel, module, "cluster_size"));
  OK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&event, 0));
  for (int i = 0; i < 2; i++) outputs[i] = new_number(0);
  cache = new_cache((rln_cache_options){.flags = RLN_CACHE_UPDATE | RLN_CACHE_STRICT});
}

/* A size of 1 gives no attribute. */
static void launch(CUstream stream, int output, unsigned size) {
  CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {size, 1, 1}};
  const CUlaunchConfig config = {4, 1, 1, 1, 1, 1, 0, stream, &attribute, size > 1};
  OK(cuLaunchKernelEx(&config, kernel, (void *[]){&outputs[output]}, NULL));
}

static rln_status in_a_row(void *sizes, rln_stream stream) {
  for (int i = 0; i < 2; i++) launch(stream, i, ((unsigned *)sizes)[i]);
  return RLN_OK;
}

static rln_status side_by_side(void *sizes, rln_stream stream) {
  OK(cuEventRecord(event, stream));
  OK(cuStreamWaitEvent(side, event, 0));
  for (int i = 0; i < 2; i++) launch(i ? side : stream, i, ((unsigned *)sizes)[i]);
  OK(cuEventRecord(event, side));
  return status_of(cuStreamWaitEvent(stream, event, 0));
}

static rln_status in_a_child(void *sizes, rln_stream stream) {
  CUstreamCaptureStatus status;
  CUgraph outer, child;
  CUgraphNode node;
  OK(cuStreamGetCaptureInfo(stream, &status, NULL, &outer, NULL, NULL, NULL));
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return in_a_row(sizes, stream);
  OK(cuStreamBeginCapture(side, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(in_a_row(sizes, side));
  OK(cuStreamEndCapture(side, &child));
  OK(cuGraphAddChildGraphNode(&node, outer, NULL, 0, child));
  return RLN_OK;
}

static void expect_call(rln_body body, unsigned first, unsigned second, uint32_t how) {
  EXPECT(run(cache, body, (unsigned[]){first, second}), how);
  EXPECT(read_number(outputs[0]), first);
  EXPECT(read_number(outputs[1]), second);
}

TEST(a_change_of_clusters_gets_a_new_executable) {
  set_up();
  expect_call(in_a_row, 1, 1, RLN_RAN_WARM_UP);
  expect_call(in_a_row, 1, 1, RLN_RAN_CAPTURE);
  expect_call(in_a_row, 2, 1, RLN_RAN_CAPTURE);
  expect_call(in_a_row, 2, 1, RLN_RAN_UPDATE);
  expect_call(in_a_row, 1, 2, RLN_RAN_CAPTURE);
  expect_call(in_a_row, 1, 4, RLN_RAN_CAPTURE);
  expect_call(in_a_row, 1, 1, RLN_RAN_CAPTURE);
  expect_explained(cache,
                   "4 calls: the executable could not be updated: the launches changed in "
                   "their clusters");
}

TEST(branches_are_updated_only_if_their_clusters_agree) {
  set_up();
  expect_call(side_by_side, 2, 2, RLN_RAN_WARM_UP);
  expect_call(side_by_side, 2, 2, RLN_RAN_CAPTURE);
  expect_call(side_by_side, 2, 2, RLN_RAN_UPDATE);
  expect_call(side_by_side, 2, 4, RLN_RAN_CAPTURE);
  expect_call(side_by_side, 4, 2, RLN_RAN_CAPTURE);
  expect_explained(cache, "cannot be compared");
}

TEST(a_child_graph_is_updated_only_if_it_has_no_clusters) {
  set_up();
  expect_call(in_a_child, 1, 1, RLN_RAN_WARM_UP);
  expect_call(in_a_child, 1, 1, RLN_RAN_CAPTURE);
  expect_call(in_a_child, 1, 1, RLN_RAN_UPDATE);
  expect_call(in_a_child, 1, 2, RLN_RAN_CAPTURE);
  expect_call(in_a_child, 1, 1, RLN_RAN_CAPTURE);
}
