cmake_minimum_required(VERSION 3.22)
project(keyrow VERSION 0.1.0 DESCRIPTION "Embedding tables that grow as keys arrive" LANGUAGES CXX)

option(KEYROW_PYTHON "Build the Python module in place of the CMake package" OFF)
option(KEYROW_TESTS "Build the C++ tests, which need GoogleTest" OFF)
option(KEYROW_HARNESS "Build the stand-in for a GPU, which KEYROW_TESTS also does where it can" OFF)
option(KEYROW_WERROR "Treat warnings as errors" OFF)
set(KEYROW_CUDA "" CACHE STRING "ON or OFF; by default ON if there are both nvcc and a GPU")
set(KEYROW_GTEST_SOURCE "" CACHE PATH "GoogleTest's sources, for a machine that lacks the library")
set(KEYROW_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Keyrow needs Linux: its tables grow in place through mremap.")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a source's compile time goes to the standard library's headers, so several share a unit.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

if(KEYROW_SANITIZE)
  add_compile_options(-fsanitize=${KEYROW_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${KEYROW_SANITIZE})
endif()

# The flags of all of Keyrow's own code. Without contraction, every instruction set rounds alike.
function(keyrow_set_flags target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:
    -Wall -Wextra -Wshadow $<$<BOOL:${KEYROW_WERROR}>:-Werror> -ffp-contract=off -fno-math-errno>)
endfunction()

# For the engine and its tests, which alone may include from src/.
function(keyrow_configure target)
  keyrow_set_flags(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
endfunction()

file(GLOB engine_sources CONFIGURE_DEPENDS src/*/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/cuda/[^/]*$")
add_library(keyrow STATIC ${engine_sources})
add_library(keyrow::keyrow ALIAS keyrow)
keyrow_configure(keyrow)
target_compile_features(keyrow PUBLIC cxx_std_20)
target_include_directories(keyrow INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(keyrow PRIVATE OpenMP::OpenMP_CXX)

include(cmake/kernels.cmake)
include(cmake/cuda.cmake)

if(KEYROW_PYTHON)
  add_subdirectory(bindings/python)
else()
  include(cmake/install.cmake)
endif()

if(KEYROW_HARNESS)
  add_subdirectory(tests/harness)
endif()
if(KEYROW_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
