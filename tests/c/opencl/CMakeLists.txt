# Built only where OpenCL is installed, and run by tests/integration/test_opencl_programs.py.
find_package(OpenCL QUIET)
if(NOT OpenCL_FOUND)
  return()
endif()

rln_test_program(opencl_test abi_test.c capture_test.c fixture.c objects_test.c)
target_compile_definitions(opencl_test PRIVATE
  CL_TARGET_OPENCL_VERSION=300 "LAYER_PATH=\"$<TARGET_FILE:relaunch_opencl_layer>\"")
target_compile_options(opencl_test PRIVATE -Wno-deprecated-declarations)
target_link_libraries(opencl_test PRIVATE OpenCL::OpenCL)
add_dependencies(opencl_test relaunch_opencl_layer)

# `make test` needs no driver, so only a sanitized build runs it from here.
if(RLN_SANITIZE AND EXISTS /etc/OpenCL/vendors/pocl.icd)
  add_test(NAME opencl COMMAND opencl_test)
  set(pocl OCL_ICD_VENDORS=pocl.icd "POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels")
  set_tests_properties(opencl PROPERTIES ENVIRONMENT "${pocl}" FIXTURES_REQUIRED pocl_kernels)
  # PoCL's compiler leaks, so a first run fills its cache, and the second is checked for leaks.
  if(RLN_SANITIZE MATCHES address)
    add_test(NAME opencl_first_run COMMAND opencl_test)
    set_tests_properties(opencl_first_run PROPERTIES
      ENVIRONMENT "${pocl};LSAN_OPTIONS=detect_leaks=0" FIXTURES_SETUP pocl_kernels)
  endif()
endif()
