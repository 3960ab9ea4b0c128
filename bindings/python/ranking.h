// A ranker as Python holds it.
#pragma once

#include <memory>

#include "keyrow/retrieval/ranker.h"

namespace keyrow::bindings {

struct HeldRanker {
  retrieval::Ranker ranker;
  std::shared_ptr<const retrieval::VectorSearch> search = nullptr;
};

}  // namespace keyrow::bindings
