// The jobs of a step or a norm, sorted by the devices of their tables.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "backend/backend.h"
#include "base/small_blocks.h"

namespace keyrow {

class Jobs {
 public:
  explicit Jobs(std::size_t max_jobs) : max_jobs_(max_jobs) {}

  void add(Device device, const Backend& backend, const StepJob& job) {
    // A GPU stays locked while the later devices step. To avoid deadlock, all calls use one order.
    const unsigned order = device.type == DeviceType::kCpu ? ~0U : device.index;
    auto part = std::ranges::lower_bound(parts_, order, {}, &Part::order);
    if (part == parts_.end() || part->order != order) {
      part = parts_.insert(part, {order, &backend, {}});
      part->jobs.reserve(max_jobs_);
    }
    part->jobs.push_back(job);
  }

  // All devices reserve their memory before any changes a row.
  void step(std::size_t first = 0) const {
    if (first == parts_.size()) return;
    parts_[first].backend->step(parts_[first].jobs, [this, first] { step(first + 1); });
  }

  std::map<const Store*, double> squared_norms() const {
    std::map<const Store*, double> squares;
    for (const Part& part : parts_) {
      const std::vector<double> values = part.backend->squared_norms(part.jobs);
      for (std::size_t j = 0; j < values.size(); ++j) squares[part.jobs[j].store] = values[j];
    }
    return squares;
  }

 private:
  struct Part {
    unsigned order;
    const Backend* backend;
    ShortList<StepJob> jobs;
  };

  std::size_t max_jobs_;
  std::vector<Part> parts_;
};

}  // namespace keyrow
