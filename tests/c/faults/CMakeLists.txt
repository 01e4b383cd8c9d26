include(../heap.cmake)
rln_test_program(faults_test turns.c cache_test.c call_test.c stream_test.c ../core/fixture.c)
rln_watch_heap(faults_test)
add_test(NAME faults COMMAND faults_test)
