#include "ops.h"

namespace keyrow::tensorflow {
namespace {

void register_op(const OpDefinition& op) {
  const Status status;
  c::OpBuilder* builder = c::TF_NewOpDefinitionBuilder(op.name);
  for (const char* input : op.inputs) c::TF_OpDefinitionBuilderAddInput(builder, input);
  for (const char* output : op.outputs) c::TF_OpDefinitionBuilderAddOutput(builder, output);
  for (const char* attribute : op.attributes) c::TF_OpDefinitionBuilderAddAttr(builder, attribute);
  c::TF_OpDefinitionBuilderSetIsStateful(builder, op.stateful);
  c::TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, op.kernel.infer);
  c::TF_RegisterOpDefinition(builder, status.get());
  status.check();
  c::TF_RegisterKernelBuilder(op.name,
                              c::TF_NewKernelBuilder(op.name, "CPU", op.kernel.create,
                                                     op.kernel.compute, op.kernel.destroy),
                              status.get());
  status.check();
}

}  // namespace

std::vector<std::string> register_ops() {
  static const std::vector<std::string> kNames = [] {
    std::vector<std::string> names;
    for (const auto& group : {lookup_ops(), row_ops(), step_ops()}) {
      for (const OpDefinition& op : group) {
        register_op(op);
        names.emplace_back(op.name);
      }
    }
    return names;
  }();
  return kNames;
}

}  // namespace keyrow::tensorflow
