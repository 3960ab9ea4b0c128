find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)  # A version here would rule out later major ones.
if(nanobind_VERSION VERSION_LESS 2.5)
  message(FATAL_ERROR "Keyrow needs nanobind 2.5 or newer, and found ${nanobind_VERSION}.")
endif()

# TensorFlow's ops are part of the module, so that a process has one engine.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../tensorflow/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOSTRIP ${sources})
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)  # 2.5 lacks an include guard.
endif()
keyrow_set_flags(_core)
target_link_libraries(_core PRIVATE keyrow)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _core LIBRARY DESTINATION keyrow/_base)
