#include "keyrow/serve/scorer.h"

#include <nanobind/stl/shared_ptr.h>

#include "examples.h"
#include "module.h"

namespace keyrow::bindings {

void bind_scorer(nb::module_& module) {
  nb::class_<serve::Scorer>(module, "Scorer")
      .def(nb::init<std::shared_ptr<const serve::Export>>(), ReleaseGil())
      .def(
          "score",
          [](const serve::Scorer& scorer, const OwnedExamples& examples, const MutableArray& scores,
             ScoreScale scale) {
            scorer.score(examples.view, span_of<float>({"score", "the result"}, scores), {}, scale);
          },
          ReleaseGil());
}

}  // namespace keyrow::bindings
