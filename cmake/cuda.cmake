# Decides whether the library gets the CUDA back end, and adds that or its stand-in.
if(KEYROW_CUDA STREQUAL "")
  set(KEYROW_CUDA "$ENV{KEYROW_CUDA}")
endif()
string(TOUPPER "${KEYROW_CUDA}" wanted)
if(wanted STREQUAL "" OR wanted STREQUAL "AUTO")
  find_package(CUDAToolkit 12.5 QUIET)
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  set(KEYROW_CUDA OFF)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND gpus MATCHES "GPU [0-9]")
    set(KEYROW_CUDA ON)
  endif()
elseif(KEYROW_CUDA)
  find_package(CUDAToolkit 12.5 REQUIRED)
endif()

# The harness needs only the toolkit's headers.
if(KEYROW_TESTS)
  find_package(CUDAToolkit 12.5 QUIET)
  set(KEYROW_HARNESS ${CUDAToolkit_FOUND})
endif()

if(KEYROW_CUDA OR KEYROW_HARNESS)
  file(GLOB sources CONFIGURE_DEPENDS src/cuda/*.cpp)
  add_library(keyrow_gpu OBJECT ${sources})
  keyrow_configure(keyrow_gpu)
endif()

if(NOT KEYROW_CUDA)
  message(STATUS "Keyrow: building without CUDA")
  target_sources(keyrow PRIVATE src/cuda/absent/absent.cpp)
  # It must stay an object of its own, which the harness can take the place of.
  set_source_files_properties(src/cuda/absent/absent.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
if(NOT DEFINED CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# Before 3.25.2, CMake does not know that nvcc has C++20. So it probes with C++17, and is then told.
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
message(STATUS "Keyrow: building with CUDA for ${CMAKE_CUDA_ARCHITECTURES}")
message(NOTICE "Keyrow's CUDA back end has not yet run on a GPU. Test it with scripts/gpu-check.sh "
               "before you rely on it, or leave it out with KEYROW_CUDA=OFF.")

file(GLOB sources CONFIGURE_DEPENDS src/cuda/native/*.cpp src/cuda/native/*.cu)
add_library(keyrow_cuda OBJECT ${sources})
keyrow_configure(keyrow_cuda)
set_target_properties(keyrow_cuda PROPERTIES UNITY_BUILD OFF)  # Its few sources differ in flags.
target_include_directories(keyrow_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(keyrow_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-lineinfo;--threads=0>")

# With KEYROW_WERROR, a kernel of ours that spills a register or uses local memory fails the build.
set_source_files_properties(src/cuda/native/launch.cu PROPERTIES COMPILE_OPTIONS
  "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage;$<$<BOOL:${KEYROW_WERROR}>:--Werror=all-warnings>")

target_sources(keyrow PRIVATE $<TARGET_OBJECTS:keyrow_gpu> $<TARGET_OBJECTS:keyrow_cuda>)
set_target_properties(keyrow PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
target_link_libraries(keyrow PRIVATE $<LINK_ONLY:CUDA::cudart_static>)
