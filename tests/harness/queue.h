// The work that waits on the harness's streams.
#pragma once

#include <cstdlib>
#include <new>

#include "cuda/platform.h"

namespace keyrow::harness {

struct Work {
  virtual ~Work() = default;
  virtual void run() = 0;

  Work* next = nullptr;
};

void push(gpu::platform::Stream stream, Work* work);

// Uses malloc, since a launch must not fail when a test makes operator new do so.
template <class Function>
void enqueue(gpu::platform::Stream stream, const Function& function) {
  struct Closure final : Work {
    explicit Closure(const Function& given) : body(given) {}
    void run() override { body(); }

    Function body;
  };
  push(stream, new (std::malloc(sizeof(Closure))) Closure(function));
}

int current_device();
void count_launch(std::size_t bulk_bytes);

}  // namespace keyrow::harness
