// Sums exported rows. Compiled once per instruction set.
#include "serve/kernels/decoders.h"
#include "serve/row_kernels.h"

namespace keyrow::cpu::KEYROW_ISA {
namespace {

constexpr std::size_t kRecordsAhead = 32;
// Further on in a record, the processor's own prefetcher takes over.
constexpr std::size_t kPrefetchedBytes = 512;

template <class Decoder, class S>
void sum_strip(const serve::RowSums job, std::size_t column) {
  using L = typename S::L;
  using F = typename L::F;
  const std::size_t count = job.offsets ? job.offsets[job.bags] - job.offsets[0] : job.bags;
  const std::size_t cold = column == 0 ? count : 0;  // The first strip brings the records in.
  const std::size_t bytes = lesser(job.record_bytes, kPrefetchedBytes);
  // Records start at multiples of this, so they may never reach into a further line.
  const std::size_t alignment = lesser(job.record_bytes & -job.record_bytes, kCacheLine);
  const bool ragged = (bytes - 1) % kCacheLine >= alignment;
  const bool streams = job.streams && column % L::kCount == 0;

  const auto row_of = [&](std::size_t i) KEYROW_INLINE_LAMBDA {
    if (i + kRecordsAhead < cold) prefetch(job.records[i + kRecordsAhead], bytes, ragged);
    const char* const record = job.records[i];
    return Decoder((load<Key>(record) == job.keys[i] ? record : job.zeros) + job.start);
  };
  const auto write = [&](std::size_t bag, int v, F values) KEYROW_INLINE_LAMBDA {
    float* const to = job.output + bag * job.stride + column + v * L::kCount;
    streams ? L::stream(to, values) : store(to, values);
  };
  for (std::size_t i = 1; i < lesser(cold, kRecordsAhead); ++i)
    prefetch(job.records[i], bytes, ragged);

  if (job.offsets == nullptr && job.weights == nullptr) {
    for (std::size_t i = 0; i < count; ++i) {
      const Decoder row = row_of(i);
#pragma GCC unroll 8
      for (int v = 0; v < S::kVectors; ++v)
        write(i, v, row.template read<L>(column + v * L::kCount));
    }
    return;
  }
  std::size_t i = 0;
  for (std::size_t bag = 0; bag < job.bags; ++bag) {
    F sums[S::kVectors] = {};
    const std::size_t end = job.offsets ? job.offsets[bag + 1] - job.offsets[0] : bag + 1;
    const auto add_rows = [&](const auto& weighted) KEYROW_INLINE_LAMBDA {
      for (; i < end; ++i) {
        const Decoder row = row_of(i);
#pragma GCC unroll 8
        for (int v = 0; v < S::kVectors; ++v)
          sums[v] += weighted(row.template read<L>(column + v * L::kCount));
      }
    };
    if (job.weights) {
      add_rows([&](F values) KEYROW_INLINE_LAMBDA { return values * job.weights[i]; });
    } else {
      add_rows([](F values) KEYROW_INLINE_LAMBDA { return values; });
    }
#pragma GCC unroll 8
    for (int v = 0; v < S::kVectors; ++v) write(bag, v, sums[v]);
  }
}

template <class Decoder>
void sum_decoded(const serve::RowSums& job) {
  // With an even number of columns, every strip starts at an even one, as Int4Decoder needs.
  constexpr bool kPairs = __is_same(Decoder, Int4Decoder);
  const std::size_t columns = kPairs ? job.columns / 2 * 2 : job.columns;
  for_strips(columns, [&]<class S>(S, std::size_t column)
                          KEYROW_INLINE_LAMBDA { sum_strip<Decoder, S>(job, column); });
  if (columns < job.columns) sum_strip<Decoder, Strip<1>>(job, columns);
}

void sum_exported_rows(const serve::RowSums& job) {
  switch (job.format) {
    case serve::RowFormat::kFloat32:
      sum_decoded<FloatDecoder<Float32Format>>(job);
      break;
    case serve::RowFormat::kFloat16:
      sum_decoded<FloatDecoder<HalfFormat<math::Float16>>>(job);
      break;
    case serve::RowFormat::kInt8:
      sum_decoded<Int8Decoder>(job);
      break;
    case serve::RowFormat::kInt4:
      sum_decoded<Int4Decoder>(job);
      break;
  }
  if (job.streams) finish_streaming();
}

}  // namespace

extern const serve::RowKernels kRowKernels;
constinit const serve::RowKernels kRowKernels = {.sum = sum_exported_rows};

}  // namespace keyrow::cpu::KEYROW_ISA
