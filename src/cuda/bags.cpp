#include "cuda/bags.h"

#include <numeric>

#include "backend/bags.h"
#include "cuda/staging.h"
#include "cuda/tasks/bags.h"

namespace keyrow::gpu {
namespace {

// Where each input's ids start, and then their number.
std::vector<std::uint64_t> input_starts(const Call& call, JaggedBatch batch) {
  std::vector<std::uint64_t> starts(batch.inputs + 1, batch.keys.size());
  const bool on_gpu = batch.format != BagFormat::kUniform && batch.bags.size() > 0 &&
                      call.is_on_gpu(batch.bags.data());
  if (on_gpu && batch.samples > 0 && (batch.inputs == 1 || !batch.ids_per_input.empty())) {
    starts[0] = 0;
    std::inclusive_scan(batch.ids_per_input.begin(), batch.ids_per_input.end(), starts.begin() + 1);
    return starts;
  }
  Block copy;
  if (on_gpu) {
    batch.bags = batch.bags.visit([&]<class Int>(const Int* bags) {
      copy = Block(batch.bags.size(), sizeof(Int));
      call.copy(copy.data(), bags, batch.bags.size() * sizeof(Int));
      return IntView(static_cast<const Int*>(copy.data()), batch.bags.size());
    });
  }
  const HostBags bags(batch);
  for (std::size_t i = 0; i < batch.inputs; ++i) starts[i] = bags[i].first;
  return starts;
}

}  // namespace

CheckedBags::CheckedBags(const Call& call, const JaggedBatch& batch)
    : samples_(static_cast<std::uint32_t>(batch.samples)), starts_(input_starts(call, batch)) {}

void CheckedBags::check(const Call& call, const JaggedBatch& batch, bool pooled) {
  flags_ = call.zeros<std::uint64_t>(2 + batch.inputs);
  if (batch.format == BagFormat::kUniform || batch.samples == 0) return;
  // The host has checked its own bags already.
  if (!pooled && (batch.bags.size() == 0 || !call.is_on_gpu(batch.bags.data()))) return;
  const std::size_t count = batch.inputs * batch.samples + 1;
  const auto ids = static_cast<std::int64_t>(batch.keys.size());
  const StagedInts staged(call, batch.bags);
  const Ints given = staged.all();
  const Buffer<std::uint64_t> starts_on_gpu = call.upload(starts_);
  offsets_ = call.buffer<std::uint32_t>(count);
  CheckOffsets check = {.given = given,
                        .given_count = batch.bags.size(),
                        .samples = static_cast<std::uint32_t>(batch.samples),
                        .ids = ids,
                        .input_starts = starts_on_gpu.data(),
                        .offsets = offsets_.data(),
                        .refused = refused(),
                        .ragged = ragged()};
  if (batch.format == BagFormat::kLengths) {
    call.launch(count, ReadLengths{given, ids, offsets_.data()});
    std::size_t bytes = 0;
    platform::running_sums(call.stream(), nullptr, bytes, offsets_.data(), count);
    const Buffer<char> scratch = call.buffer<char>(bytes + 1);
    platform::running_sums(call.stream(), scratch.data(), bytes, offsets_.data(), count);
    check.given = {offsets_.data(), /*wide=*/false};  // As an int32, a saturated sum is negative.
    check.given_count = count;
  }
  call.launch(count, check);
  call.launch(1, ReportBadBags{refused(), given, batch.bags.size(), batch.format, ids,
                               call.context().faults});
}

Bags CheckedBags::of(std::size_t input, bool pooled) const {
  const auto ids = static_cast<std::uint32_t>(id_count(input));
  const auto first = static_cast<std::uint32_t>(starts_[input]);
  if (!pooled) return {nullptr, nullptr, 1, ids, first};
  return {.offsets = offsets() != nullptr ? offsets() + input * samples_ : nullptr,
          .ragged = ragged() + input,
          .length = samples_ > 0 ? ids / samples_ : 0,
          .count = samples_,
          .first = first};
}

}  // namespace keyrow::gpu
