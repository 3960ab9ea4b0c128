#include "c_api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace keyrow::tensorflow::c {

void* find_function(const char* name) {
  void* library = dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function != nullptr) return function;
  throw std::runtime_error(
      std::string("[tensorflow] this process has no ") + name +
      " in libtensorflow_framework.so.2; Keyrow needs TensorFlow 2.16 or newer");
}

}  // namespace keyrow::tensorflow::c
