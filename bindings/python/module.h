// The parts of the module, each in the file of its name.
#pragma once

#include <nanobind/nanobind.h>

namespace keyrow::bindings {

void bind_device(nanobind::module_& module);
void bind_memory(nanobind::module_& module);
void bind_table(nanobind::module_& module);
void bind_lookup(nanobind::module_& module);
void bind_plain_tensors(nanobind::module_& module);
void bind_optimizer(nanobind::module_& module);
void bind_snapshot(nanobind::module_& module);
void bind_checkpoint(nanobind::module_& module);
void bind_gather(nanobind::module_& module);
void bind_interaction(nanobind::module_& module);
void bind_shard(nanobind::module_& module);
void bind_cells(nanobind::module_& module);
void bind_records(nanobind::module_& module);
void bind_generator(nanobind::module_& module);
void bind_split_binary(nanobind::module_& module);
void bind_padding(nanobind::module_& module);
void bind_countnet(nanobind::module_& module);
void bind_retrieval(nanobind::module_& module);
void bind_served_recommender(nanobind::module_& module);
void bind_exports(nanobind::module_& module);
void bind_scorer(nanobind::module_& module);
void bind_served_model(nanobind::module_& module);
void bind_requests(nanobind::module_& module);
void bind_tensorflow(nanobind::module_& module);

}  // namespace keyrow::bindings
