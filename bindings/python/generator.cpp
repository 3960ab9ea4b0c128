// Generated logs and batches.
#include "keyrow/data/generator.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "keyrow/data/random_batches.h"
#include "module.h"

namespace keyrow::bindings {

void bind_generator(nb::module_& module) {
  module.def("generate_criteo", [](std::uint64_t seed, std::uint64_t first,
                                   const MutableArray& logits, const MutableArray& labels) {
    std::string text;
    {
      const nb::gil_scoped_release release;
      text = data::generate_criteo(seed, first, span_of<float>({"generate", "logits"}, logits),
                                   span_of<std::uint8_t>({"generate", "labels"}, labels));
    }
    return nb::bytes(text.data(), text.size());
  });

  using Bounds = std::vector<std::tuple<std::uint64_t, std::uint32_t, std::uint32_t>>;
  module.def(
      "random_batch", [](const Bounds& bounds, double skew, std::uint64_t seed, std::uint64_t rank,
                         std::uint64_t number, const MutableArray& lengths,
                         const MutableArray& dense, const MutableArray& labels) {
        data::RandomShape shape = {{}, skew, seed};
        for (const auto& [bound, shortest, longest] : bounds)
          shape.features.push_back({bound, shortest, longest});
        return numpy_of([&] {
          return data::random_batch(shape, rank, number,
                                    matrix_of<std::int32_t>({"generate", "lengths"}, lengths),
                                    matrix_of<float>({"generate", "numbers"}, dense),
                                    span_of<float>({"generate", "labels"}, labels));
        });
      });
}

}  // namespace keyrow::bindings
