file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(keyrow_harness OBJECT ${sources})
keyrow_configure(keyrow_harness)
target_include_directories(keyrow_harness SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_TARGET_DIR}/include/cccl)
target_compile_options(keyrow_harness PRIVATE -fno-strict-aliasing)

# These objects define all that the library's own GPU code does, so the linker leaves that out.
function(keyrow_use_harness target)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:keyrow_gpu> $<TARGET_OBJECTS:keyrow_harness>)
endfunction()

if(KEYROW_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  nanobind_add_module(keyrow_harness_module NB_SUPPRESS_WARNINGS $<TARGET_OBJECTS:_core>)
  keyrow_use_harness(keyrow_harness_module)
  target_link_libraries(keyrow_harness_module PRIVATE keyrow)
  target_link_options(keyrow_harness_module PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(keyrow_harness_module PROPERTIES OUTPUT_NAME _core)
endif()
