# The back-end suite of ../cpp, and the tests here, on the harness and on a real GPU.
add_library(keyrow_gpu_test_objects OBJECT fault_test.cpp routing_test.cpp twin_test.cpp)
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

# Its kernels report each access to memory, through the calls that GCC makes for a kernel's ASan.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT KEYROW_SANITIZE)
  get_target_property(sources keyrow_harness SOURCES)
  add_executable(keyrow_step_costs step_costs.cpp ${sources} $<TARGET_OBJECTS:keyrow_gpu>)
  keyrow_configure(keyrow_step_costs)
  set_target_properties(keyrow_step_costs PROPERTIES UNITY_BUILD OFF)
  target_include_directories(keyrow_step_costs SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_TARGET_DIR}/include/cccl)
  target_compile_options(keyrow_step_costs PRIVATE -O1 -fno-strict-aliasing)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/tests/harness/launch.cpp PROPERTIES
    COMPILE_OPTIONS "-fsanitize=kernel-address;--param=asan-instrumentation-with-call-threshold=0")
  target_link_libraries(keyrow_step_costs PRIVATE keyrow)
  add_test(NAME gpu_step_costs COMMAND keyrow_step_costs)
endif()
