# The two builtins, with no TVM in the process.
include(../heap.cmake)
rln_test_program(tvm_test ../ffi/fixture.c fixture.c region_test.c key_test.c misuse_test.c
  cuda_test.c machines_test.c)
rln_watch_heap(tvm_test)
target_link_libraries(tvm_test PRIVATE standin_cuda)
add_test(NAME tvm COMMAND tvm_test)

# Run by tests/integration/test_tvm_cpu.py, which has TVM and an executable to give it.
add_executable(tvm_host host.c)
rln_configure(tvm_host)
target_link_libraries(tvm_host PRIVATE relaunch ${CMAKE_DL_LIBS})
