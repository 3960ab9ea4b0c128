// The CPU behind the interface of backend/routing.h.
#include <algorithm>
#include <cstring>

#include "backend/bags.h"
#include "base/buffer.h"
#include "cpu/route.h"

namespace keyrow {
namespace cpu {
namespace {

// Lengths and weights lie in 64-bit words, so they are reached as bytes.
void copy_halves(void* to, std::size_t to_half, const void* from, std::size_t from_half,
                 std::size_t count) {
  if (count == 0) return;
  std::memcpy(static_cast<char*>(to) + 4 * to_half, static_cast<const char*>(from) + 4 * from_half,
              4 * count);
}

class CpuBags final : public DeviceBags {
 public:
  explicit CpuBags(const JaggedBatch& batch)
      : keys_(batch.keys), weights_(batch.weights), bags_(batch) {}

  void find_ids(std::span<BagRun> runs) const override {
    for (BagRun& run : runs) {
      const InputBags& input = bags_[run.input];
      const auto start_of = [&](std::size_t sample) {
        return input.first + (input.offsets != nullptr ? input.offsets[sample] : sample);
      };
      run.first_id = start_of(run.first_sample);
      run.ids = start_of(run.first_sample + run.samples) - run.first_id;
    }
  }

  void pack(std::span<const BagRun> runs, std::span<const std::size_t> gaps,
            std::span<std::int64_t> words) const override {
    const std::int32_t zero = 0;
    for (const std::size_t gap : gaps) copy_halves(words.data(), gap, &zero, 0, 1);
    std::vector<std::int32_t> lengths;
    for (const BagRun& run : runs) {
      keys_.visit([&](const auto* keys) {
        std::copy_n(keys + run.first_id, run.ids, words.data() + run.keys);
      });
      lengths.assign(run.samples, 1);
      if (const std::uint32_t* offsets = bags_[run.input].offsets) {
        const std::uint32_t* starts = offsets + run.first_sample;
        std::transform(starts + 1, starts + 1 + run.samples, starts, lengths.begin(), std::minus());
      }
      copy_halves(words.data(), run.lengths, lengths.data(), 0, run.samples);
      if (weights_) copy_halves(words.data(), run.weights, weights_->data(), run.first_id, run.ids);
    }
  }

 private:
  IntView keys_;
  std::optional<std::span<const float>> weights_;
  HostBags bags_;
};

class CpuRouter final : public Router {
 public:
  std::unique_ptr<DeviceRoute> route(const RouteRequest& request) const override {
    return cpu::route(request);
  }

  std::vector<bool> has_few_keys(const RouteRequest& request,
                                 std::span<const std::size_t> limits) const override {
    return cpu::has_few_keys(request, limits);
  }

  std::shared_ptr<const std::uint32_t> read_repeats(
      std::span<const Key> words, std::span<const RepeatRun> runs) const override {
    const auto repeats = std::make_shared<Buffer<std::uint32_t>>(words.size());
    std::fill_n(repeats->data(), words.size(), 0);
    for (const RepeatRun& run : runs)
      std::copy_n(words.data() + run.repeats, run.count, repeats->data() + run.keys);
    return {repeats, repeats->data()};
  }

  std::unique_ptr<DeviceBags> check_bags(const JaggedBatch& batch) const override {
    return std::make_unique<CpuBags>(batch);
  }

  void unpack(std::span<const std::int64_t> words, std::span<const BagRun> runs,
              std::span<Key> keys, std::span<std::int32_t> lengths,
              std::span<float> weights) const override {
    std::size_t id = 0;
    std::size_t bag = 0;
    for (const BagRun& run : runs) {
      std::copy_n(words.data() + run.keys, run.ids, keys.data() + id);
      copy_halves(lengths.data(), bag, words.data(), run.lengths, run.samples);
      if (!weights.empty()) copy_halves(weights.data(), id, words.data(), run.weights, run.ids);
      id += run.ids;
      bag += run.samples;
    }
  }
};

}  // namespace
}  // namespace cpu

const Router& cpu_router() {
  static const cpu::CpuRouter kRouter;
  return kRouter;
}

}  // namespace keyrow
