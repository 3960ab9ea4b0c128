# Builds the kernels once per instruction set, each copy in a namespace of its own.
function(keyrow_kernel_objects target name lanes)
  file(GLOB serve_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/serve/kernels/*.cpp)
  add_library(${target} OBJECT ${PROJECT_SOURCE_DIR}/src/cpu/kernels/kernels.cpp
    ${PROJECT_SOURCE_DIR}/src/learn/kernels/kernels.cpp ${serve_kernels})
  # They are a unit of their own, so that a change to them does not compile the others again.
  set_source_files_properties(${serve_kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  keyrow_configure(${target})
  target_compile_definitions(${target} PRIVATE
    KEYROW_ISA=${name} KEYROW_ISA_NAME="${name}" KEYROW_LANES=${lanes})
  target_compile_options(${target} PRIVATE ${ARGN})
endfunction()

set(KEYROW_ISAS baseline)
keyrow_kernel_objects(keyrow_baseline baseline 4)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND KEYROW_ISAS avx2 avx512)
  set(avx2_flags -mavx2 -mbmi -mbmi2 -mf16c -mfma)
  keyrow_kernel_objects(keyrow_avx2 avx2 8 ${avx2_flags})
  keyrow_kernel_objects(keyrow_avx512 avx512 16 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  # Sanitizers make kernels slow to compile, so they are left out where these cannot run.
  if(KEYROW_SANITIZE)
    file(STRINGS /proc/cpuinfo has_avx512 REGEX " avx512vl" LIMIT_COUNT 1)
    if(NOT has_avx512)
      target_compile_options(keyrow_avx512 PRIVATE -fno-sanitize=all)
    endif()
    # ThreadSanitizer's tests run on the widest set alone, so the narrower ones need only link.
    if(KEYROW_SANITIZE STREQUAL "thread")
      file(STRINGS /proc/cpuinfo has_avx2 REGEX " avx2" LIMIT_COUNT 1)
      if(has_avx2)
        target_compile_options(keyrow_baseline PRIVATE -O0 -g0 -fno-sanitize=all)
      endif()
      if(has_avx512)
        target_compile_options(keyrow_avx2 PRIVATE -O0 -g0 -fno-sanitize=all)
      endif()
    endif()
  endif()
endif()

foreach(isa IN LISTS KEYROW_ISAS)
  target_sources(keyrow PRIVATE $<TARGET_OBJECTS:keyrow_${isa}>)
endforeach()
