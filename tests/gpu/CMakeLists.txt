# The back-end suite of ../cpp, and the tests here, on the harness and on a real GPU.
add_library(keyrow_gpu_test_objects OBJECT fault_test.cpp twin_test.cpp)
add_executable(keyrow_tests_harness harness_test.cpp)
foreach(target keyrow_gpu_test_objects keyrow_tests_harness)
  keyrow_configure_test(${target})
  target_include_directories(${target} PRIVATE ../cpp)
endforeach()

keyrow_use_harness(keyrow_tests_harness)
target_link_libraries(keyrow_tests_harness PRIVATE keyrow_test_objects keyrow_gpu_test_objects)
add_test(NAME gpu_on_harness COMMAND keyrow_tests_harness --gtest_brief=1
  --gtest_filter=-KeyIndex.*:CheckpointFaults.ASave*)
set_tests_properties(gpu_on_harness PROPERTIES ENVIRONMENT KEYROW_TEST_DEVICE=cuda)

if(KEYROW_CUDA)
  add_executable(keyrow_tests_cuda)
  target_link_libraries(keyrow_tests_cuda PRIVATE keyrow_test_objects keyrow_gpu_test_objects)
endif()
