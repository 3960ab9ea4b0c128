# Fails if a kernel object exports code from outside its own namespace. The linker could hand that
# copy to callers on a processor that cannot run it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "kKernels")
  message(FATAL_ERROR "${OBJECT} defines no kernels")
endif()
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX "6keyrow3cpu[0-9]+${ISA}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "Shared between instruction sets: ${functions}")
endif()
