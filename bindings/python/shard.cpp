// Routing, packing and merging. Python moves the messages between the ranks.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <thread>

#include "../tensorflow/worker_ops.h"
#include "keyrow/shard/bags.h"
#include "keyrow/shard/columns.h"
#include "keyrow/shard/placement.h"
#include "keyrow/shard/route.h"
#include "lookup.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

using shard::MessageShape;
using shard::Route;
using shard::Service;

auto as_pair(shard::MessageSizes sizes) {
  return std::pair(std::move(sizes.words), std::move(sizes.floats));
}

// It keeps the batch's arrays alive.
struct HeldPacker {
  Batch batch;
  shard::Packer packer;
};

void bind_route(nb::module_& module) {
  nb::class_<Route>(module, "Route")
      .def(
          "__init__",
          [](Route* self, const Features& features, const Batch& batch, bool pooled) {
            new (self) Route(features.list, view_of(batch), pooled);
          },
          ReleaseGil())
      .def(
          "headers",
          [](nb::pointer_and_handle<Route> self) {
            const MatrixView<const std::int64_t> headers = self.p->headers();
            return nb::ndarray<nb::numpy, std::int64_t>(const_cast<std::int64_t*>(headers.data),
                                                        {headers.rows, headers.columns}, self.h);
          },
          nb::rv_policy::reference)
      .def("sizes", [](const Route& route) { return as_pair(route.sizes()); })
      .def("zeros", &Route::zeros)
      .def(
          "write_keys",
          [](Route& route, const MutableArray& words) {
            route.write_keys(span_of<Key>({"lookup", "keys"}, words));
          },
          ReleaseGil())
      .def(
          "pool",
          [](Route& route, const Array& rows, const std::vector<MutableArray>& outputs) {
            route.pool(span_of<const float>({"lookup", "rows"}, rows), outputs_of(outputs));
          },
          ReleaseGil())
      .def(
          "sum",
          [](const Route& route, const std::vector<RawMatrix>& gradients,
             const MutableArray& sums) {
            std::vector<MatrixView<const float>> views;
            views.reserve(gradients.size());
            for (const RawMatrix& gradient : gradients) views.push_back(view_of(gradient));
            route.sum(views, span_of<float>({"backward", "sums"}, sums));
          },
          ReleaseGil())
      .def(
          "weight_gradient",
          [](const Route& route, const Array& rows, const RawMatrix& gradient,
             const MutableArray& result) {
            route.weight_gradient(span_of<const float>({"backward", "rows"}, rows),
                                  view_of(gradient),
                                  span_of<float>({"backward", "result"}, result));
          },
          ReleaseGil());
}

void bind_service(nb::module_& module) {
  nb::class_<Service>(module, "Service")
      .def("__init__",
           [](Service* self, const Features& features, bool pooled, const Array& headers) {
             new (self) Service(features.list, pooled,
                                matrix_of<const std::int64_t>({"lookup", "headers"}, headers));
           })
      .def("sizes", [](const Service& service) { return as_pair(service.sizes()); })
      .def(
          "lookup",
          [](Service& service, const Array& keys, const MutableArray& local,
             const MutableArray& remote, LookupMode mode) {
            service.lookup(span_of<const Key>({"lookup", "keys"}, keys),
                           span_of<float>({"lookup", "rows"}, local),
                           span_of<float>({"lookup", "rows"}, remote), mode);
          },
          ReleaseGil())
      .def("backward", [](const Service& service, const RawMatrix& local, const RawMatrix& remote,
                          nb::handle owner, float scale, const Array& given) {
        const std::shared_ptr<const void> kept = keep_alive(owner);
        const nb::gil_scoped_release release;
        service.backward({view_of(local), kept, scale}, {view_of(remote), kept, scale},
                         matrix_of<const std::int64_t>({"backward", "flags"}, given));
      });
}

void bind_bags(nb::module_& module) {
  nb::class_<shard::BagSlice>(module, "BagSlice")
      .def(nb::init<std::vector<std::size_t>, std::size_t, std::size_t>());
  nb::class_<MessageShape>(module, "MessageShape")
      .def(nb::init<std::size_t, std::vector<std::size_t>>())
      .def_ro("samples", &MessageShape::samples)
      .def_ro("ids", &MessageShape::ids)
      .def("words", &MessageShape::words);
  nb::class_<HeldPacker>(module, "Packer")
      .def(
          "__init__",
          [](HeldPacker* self, Device device, const Batch& batch,
             const std::vector<shard::BagSlice>& slices) {
            new (self) HeldPacker{batch, shard::Packer(device, view_of(batch), slices)};
          },
          ReleaseGil())
      .def("shapes", [](const HeldPacker& held) { return held.packer.shapes(); })
      .def(
          "write",
          [](const HeldPacker& held, const MutableArray& words) {
            held.packer.write(span_of<std::int64_t>({"lookup", "messages"}, words));
          },
          ReleaseGil());
  module.def(
      "unpack",
      [](Device device, const Array& words, const std::vector<MessageShape>& shapes,
         bool joins_samples, const MutableArray& keys, const MutableArray& lengths,
         const std::optional<MutableArray>& weights) {
        shard::UnpackedBags batch = {span_of<Key>({"lookup", "ids"}, keys),
                                     span_of<std::int32_t>({"lookup", "lengths"}, lengths),
                                     std::nullopt};
        if (weights) batch.weights = span_of<float>({"lookup", "weights"}, *weights);
        return shard::unpack(device, span_of<const std::int64_t>({"lookup", "messages"}, words),
                             shapes, joins_samples ? shard::Join::kSamples : shard::Join::kInputs,
                             batch);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
      ReleaseGil());
}

void bind_columns(nb::module_& module) {
  using Runs = std::vector<shard::ColumnRun>;
  module.def(
      "join_columns",
      [](const Runs& runs, const Array& blocks, const MutableArray& output) {
        shard::join_columns(runs, span_of<const float>({"lookup", "blocks"}, blocks),
                            matrix_of<float>({"lookup", "the output"}, output));
      },
      ReleaseGil());
  module.def(
      "split_columns",
      [](const Runs& runs, const RawMatrix& gradient, const MutableArray& blocks) {
        shard::split_columns(runs, view_of(gradient),
                             span_of<float>({"backward", "blocks"}, blocks));
      },
      ReleaseGil());
}

void bind_worker(nb::module_& module) {
  nb::class_<LookupTimes>(module, "LookupTimes")
      .def(nb::init<Table, Table>())
      .def_ro_static("DIM", &LookupTimes::kDim)
      .def("note_new_rows", &LookupTimes::note_new_rows, ReleaseGil())
      .def("erase_older_than", &LookupTimes::erase_older_than, ReleaseGil());
  nb::class_<shard::Worker>(module, "Worker")
      .def("add_table", &shard::Worker::add_table, nb::arg(), nb::arg(), nb::arg().none())
      .def("remove_table", &shard::Worker::remove_table, ReleaseGil());
  module.def("start_worker", &tensorflow::start_worker, nb::rv_policy::reference);
}

}  // namespace

void bind_shard(nb::module_& module) {
  bind_route(module);
  bind_service(module);
  bind_bags(module);
  bind_columns(module);
  bind_worker(module);
  // Unlike `os.sched_yield` before Python 3.12, this lets other Python threads run.
  module.def(
      "yield_core", [] { std::this_thread::yield(); }, ReleaseGil());
  module.def(
      "check_bags",
      [](const Features& features, const Batch& batch) {
        shard::check_bags(features.list, view_of(batch));
      },
      ReleaseGil());
  module.def(
      "has_few_keys",
      [](const Features& features, const Batch& batch, std::size_t bags_per_key) {
        return shard::has_few_keys(features.list, view_of(batch), bags_per_key);
      },
      ReleaseGil());
  module.def("assign_shard", &shard::assign_shard, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def(
      "find_owners",
      [](const Table& table, const Array& keys, const MutableArray& owners) {
        shard::find_owners(table, ints({"shard", "keys"}, keys),
                           span_of<std::int32_t>({"shard", "owners"}, owners));
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
