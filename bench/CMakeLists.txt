# The native half of `make bench`: see bench/main.py. Both link the shared library, as users do.
add_library(bench_loops MODULE loops.c opencl_loops.c)
rln_configure(bench_loops)
set_target_properties(bench_loops PROPERTIES PREFIX "" OUTPUT_NAME loops)
target_link_libraries(bench_loops PRIVATE relaunch Threads::Threads ${CMAKE_DL_LIBS})
# Where a loop happens to start can change its time by more than the call in it costs.
target_compile_options(bench_loops PRIVATE -falign-functions=64 -falign-loops=32)

foreach(name IN ITEMS cuda_hit cuda_update)
  add_executable(bench_${name} ${name}.c)
  rln_configure(bench_${name})
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE relaunch standin_cuda)
endforeach()
