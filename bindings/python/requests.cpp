// From the body of an HTTP request to that of its reply.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "id_counts.h"
#include "keyrow/serve/endpoint.h"
#include "keyrow/serve/recommender.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

// Calls `answer` without the GIL. Returns the reply's body, rows and bytes of JSON.
template <class Answer>
nb::tuple reply_to(const nb::bytes& body, const Answer& answer) {
  const std::string_view view(body.c_str(), body.size());
  serve::Reply reply;
  {
    const nb::gil_scoped_release release;
    reply = answer(view);
  }
  return nb::make_tuple(nb::bytes(reply.body.data(), reply.body.size()), reply.rows,
                        reply.json_bytes);
}

}  // namespace

void bind_requests(nb::module_& module) {
  using serve::Endpoint;
  const nb::exception<serve::RequestTooLarge> too_large(module, "RequestTooLarge",
                                                        PyExc_ValueError);
  nb::class_<Endpoint>(module, "Endpoint")
      .def(
          "__init__",
          [](Endpoint* self, std::shared_ptr<const serve::ModelVersion> model,
             std::string_view name, const MutableArray& totals) {
            new (self) Endpoint(std::move(model), name, id_counts_in(totals));
          },
          nb::keep_alive<1, 4>())
      .def("predict",
           [](const Endpoint& self, const nb::bytes& body) {
             return reply_to(body, [&](std::string_view view) { return self.predict(view); });
           })
      .def(
          "infer",
          [](const Endpoint& self, const nb::bytes& body, std::optional<std::size_t> json_bytes) {
            return reply_to(body,
                            [&](std::string_view view) { return self.infer(view, json_bytes); });
          },
          nb::arg("body"), nb::arg("json_bytes") = nb::none());

  using serve::RecommenderEndpoint;
  nb::class_<RecommenderEndpoint>(module, "RecommenderEndpoint")
      .def(
          "__init__",
          [](RecommenderEndpoint* self, std::shared_ptr<const serve::RecommenderVersion> model,
             const MutableArray& totals) {
            new (self) RecommenderEndpoint(std::move(model), id_counts_in(totals));
          },
          nb::keep_alive<1, 3>())
      .def("recommend",
           [](const RecommenderEndpoint& self, const nb::bytes& body) {
             return reply_to(body, [&](std::string_view view) { return self.recommend(view); });
           })
      .def("similar", [](const RecommenderEndpoint& self, const nb::bytes& body) {
        return reply_to(body, [&](std::string_view view) { return self.similar(view); });
      });
}

}  // namespace keyrow::bindings
