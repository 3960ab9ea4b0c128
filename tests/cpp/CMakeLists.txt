file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(keyrow_test_objects OBJECT ${sources})
keyrow_configure_test(keyrow_test_objects)
target_compile_definitions(keyrow_test_objects PRIVATE
  KEYROW_FIXTURES="${PROJECT_SOURCE_DIR}/tests/python/fixtures")

add_executable(keyrow_tests)
target_link_libraries(keyrow_tests PRIVATE keyrow_test_objects)
add_test(NAME engine COMMAND keyrow_tests --gtest_brief=1)

if(NOT KEYROW_SANITIZE)
  # The kernels with AVX-512's 16 lanes, emulated, so that every machine tests that width. They take
  # the place of the library's baseline kernels, which the linker then has no reason to pull in.
  keyrow_kernel_objects(keyrow_16_lanes baseline 16 -O1 -Wno-psabi)
  add_executable(keyrow_tests_16_lanes $<TARGET_OBJECTS:keyrow_16_lanes>)
  target_link_libraries(keyrow_tests_16_lanes PRIVATE keyrow_test_objects)
  add_test(NAME engine_16_lanes COMMAND keyrow_tests_16_lanes --gtest_brief=1 --gtest_filter=-Checkpoint*:ExportFault*)
  set_tests_properties(engine_16_lanes PROPERTIES ENVIRONMENT KEYROW_ISA=baseline)

  foreach(isa IN LISTS KEYROW_ISAS)
    add_test(NAME symbols_${isa} COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
      "-DOBJECT=$<TARGET_OBJECTS:keyrow_${isa}>" -P ${CMAKE_CURRENT_SOURCE_DIR}/isa_symbols.cmake)
  endforeach()
endif()
