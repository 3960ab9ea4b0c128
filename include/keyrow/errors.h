// What Keyrow throws. A call that throws has changed nothing.
//
//   std::invalid_argument   a bad value, shape or offset, or a damaged file
//   std::logic_error        a call that the objects' present state does not allow
//   std::bad_alloc          exhausted memory, usually as OutOfMemory
//   std::runtime_error      a GPU that is missing or has failed
//   std::system_error       a file operation that the system refused
#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace keyrow {

// A std::bad_alloc that says what was asked for.
class OutOfMemory : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without throwing.
};

}  // namespace keyrow
