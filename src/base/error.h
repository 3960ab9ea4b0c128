// Builds error messages of the form "[operation] the value received and the rule it breaks".
#pragma once

#include <sstream>
#include <stdexcept>
#include <string_view>

namespace keyrow {

template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view operation,
                                                 const Parts&... parts) {
  std::ostringstream message;
  message.precision(10);
  message << '[' << operation << "] ";
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace keyrow
