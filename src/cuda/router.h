// A GPU behind the interface of backend/routing.h. Only counts come back to the host.
#pragma once

#include "backend/routing.h"
#include "cuda/call.h"

namespace keyrow::gpu {

class GpuRouter final : public Router {
 public:
  explicit GpuRouter(Context& context) : context_(context) {}

  std::unique_ptr<DeviceRoute> route(const RouteRequest& request) const override;
  std::vector<bool> has_few_keys(const RouteRequest& request,
                                 std::span<const std::size_t> limits) const override;
  std::shared_ptr<const std::uint32_t> read_repeats(std::span<const Key> words,
                                                    std::span<const RepeatRun> runs) const override;
  std::unique_ptr<DeviceBags> check_bags(const JaggedBatch& batch) const override;
  void unpack(std::span<const std::int64_t> words, std::span<const BagRun> runs,
              std::span<Key> keys, std::span<std::int32_t> lengths,
              std::span<float> weights) const override;

 private:
  Context& context_;
};

}  // namespace keyrow::gpu
