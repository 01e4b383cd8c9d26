# One suite for every back end. RLN_TEST_DEVICE ("cpu:0" by default) names the device, and the
# program is linked to no driver, so on a machine with a GPU it tests the real one.
rln_test_program(conformance_test fixture.c work_test.c replay_test.c refusal_test.c copies_test.c
  arguments_test.c update_test.c control_test.c)

add_test(NAME conformance_cpu COMMAND conformance_test)
set_tests_properties(conformance_cpu PROPERTIES ENVIRONMENT RLN_TEST_DEVICE=cpu:0)

add_test(NAME conformance_standin COMMAND conformance_test)
set_tests_properties(conformance_standin PROPERTIES
  ENVIRONMENT "RLN_TEST_DEVICE=cuda:1;LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/standin")
add_dependencies(conformance_test standin_cuda)
