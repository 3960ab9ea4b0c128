// An op for each call of keyrow/shard/worker.h, and one for eviction by the clock. Requests and
// parts are string matrices with a column for each rank. TensorFlow's own RPC ops carry them.
#include "worker_ops.h"

#include <algorithm>
#include <atomic>

#include "keyrow/frontend/shared_threads.h"
#include "ops.h"
#include "shared_tables.h"

namespace keyrow::tensorflow {
namespace {

std::atomic<shard::Worker*> started_worker = nullptr;

std::vector<std::string_view> texts_at(Call& call, std::size_t index) {
  const auto strings = call.input<String>(index).values;
  std::vector<std::string_view> texts(strings.size());
  std::ranges::transform(strings, texts.begin(), &String::view);
  return texts;
}

std::string_view text_at(Call& call, std::size_t index) {
  const auto texts = texts_at(call, index);
  if (texts.size() != 1) throw std::invalid_argument("[workers] an input must be one string");
  return texts[0];
}

void fill_string(String& string, std::string_view text) {
  std::ranges::copy(text, string.allocate(text.size()).begin());
}

int threads_attribute(const Attributes& attributes) {
  return static_cast<int>(std::clamp<std::int64_t>(attributes.integer("threads"), 0, 1024));
}

shard::Worker& worker_of_rank(std::int64_t rank) {
  shard::Worker* worker = started_worker;
  if (worker == nullptr || worker->rank() != rank) {
    throw std::logic_error("[workers] an op of worker " + std::to_string(rank) +
                           " was placed in another process; build it under tf.device with that "
                           "worker's job and task");
  }
  return *worker;
}

struct WorkerOp {
  explicit WorkerOp(const Attributes& attributes)
      : worker(worker_of_rank(attributes.integer("rank"))),
        threads(threads_attribute(attributes)) {}
  static void infer(Shapes& /*shapes*/) {}

  void output_rounds(Call& call, const std::vector<std::string>& texts) const {
    const std::int64_t ranks = worker.ranks();
    const auto output = call.output<String>(0, {std::ssize(texts) / ranks, ranks});
    for (std::size_t i = 0; i < output.size(); ++i) fill_string(output[i], texts[i]);
  }

  shard::Worker& worker;
  int threads;
};

struct ShardOp : WorkerOp {
  explicit ShardOp(const Attributes& attributes)
      : WorkerOp(attributes), table(attributes.integer("table")) {}
  std::int64_t table;
};

struct Answer : WorkerOp {
  using WorkerOp::WorkerOp;
  void operator()(Call& call) const {
    const SharedThreads helpers(threads);
    fill_string(call.output<String>(0, {})[0], worker.answer(text_at(call, 0)));
  }
};

struct FailJob : WorkerOp {
  using WorkerOp::WorkerOp;
  void operator()(Call& call) const { worker.fail_job(text_at(call, 0)); }
};

struct RequestRows : ShardOp {
  explicit RequestRows(const Attributes& attributes)
      : ShardOp(attributes),
        mode(attributes.text("mode") == "find" ? LookupMode::kFind : LookupMode::kPreview) {}
  void operator()(Call& call) const {
    const SharedThreads helpers(threads);
    const auto keys = call.input<Key>(0);
    const shard::RowRequests result = worker.request_rows(table, keys.values, mode);
    output_rounds(call, result.requests);
    std::ranges::copy(result.rows, call.output<std::int32_t>(1, keys.shape).begin());
  }
  LookupMode mode;
};

struct SplitGradient : ShardOp {
  using ShardOp::ShardOp;
  void operator()(Call& call) const {
    const auto keys = call.input<Key>(0);
    const auto values = call.input<float>(1);
    if (keys.shape.size() != 1 || values.shape.size() != 2 || values.shape[0] != keys.shape[0]) {
      throw std::invalid_argument("[step] a gradient must have n keys and n rows, not the shapes " +
                                  text_of(keys.shape) + " and " + text_of(values.shape));
    }
    const SharedThreads helpers(threads);
    const MatrixView<const float> gradient = {values.values.data(), keys.values.size(),
                                              static_cast<std::size_t>(values.shape[1])};
    output_rounds(call, worker.split_gradient(table, keys.values, gradient));
  }
};

struct AddGradients : ShardOp {
  using ShardOp::ShardOp;
  void operator()(Call& call) const {
    const SharedThreads helpers(threads);
    worker.add_gradients(table, texts_at(call, 0));
  }
};

struct Post : WorkerOp {
  using WorkerOp::WorkerOp;
  void operator()(Call& call) const {
    output_rounds(call, worker.post(text_at(call, 0), text_at(call, 1), texts_at(call, 2)));
  }
};

struct Wait : WorkerOp {
  using WorkerOp::WorkerOp;
  void operator()(Call& call) const { output_rounds(call, worker.wait(text_at(call, 0))); }
};

struct Collect : WorkerOp {
  using WorkerOp::WorkerOp;
  void operator()(Call& call) const { output_rounds(call, worker.collect(text_at(call, 0))); }
};

struct NoteTimes {
  explicit NoteTimes(const Attributes& attributes)
      : table(attributes.integer("table")),
        times(attributes.integer("times")),
        of_gradient(attributes.text("of") == "gradient"),
        threads(threads_attribute(attributes)) {}
  static void infer(Shapes& /*shapes*/) {}

  void operator()(Call& call) const {
    const SharedThreads helpers(threads);
    const LookupTimes noted(shared_table(table)->table, shared_table(times)->table);
    const IntView keys = call.input<Key>(1).values;
    of_gradient ? noted.note_gradient(keys) : noted.note_lookup(keys);
  }

  std::int64_t table;
  std::int64_t times;
  bool of_gradient;
  int threads;
};

template <class Op>
OpDefinition stateful_op(const char* name, std::vector<const char*> inputs,
                         std::vector<const char*> outputs,
                         std::vector<const char*> attributes = {}) {
  attributes.push_back("threads: int = 0");
  if (std::is_base_of_v<WorkerOp, Op>) attributes.push_back("rank: int");
  if (std::is_base_of_v<ShardOp, Op>) attributes.push_back("table: int");
  return {name, std::move(inputs), std::move(outputs), std::move(attributes),
          true, kernel_of<Op>()};
}

}  // namespace

shard::Worker& start_worker(int rank, int ranks, double timeout) {
  if (started_worker != nullptr)
    throw std::logic_error("[workers] a process can join only one cluster, and only once");
  started_worker = new shard::Worker(rank, ranks, timeout);
  return *started_worker;
}

std::vector<OpDefinition> worker_ops() {
  return {
      stateful_op<Answer>("KeyrowAnswer", {"request: string"}, {"answer: string"}),
      stateful_op<FailJob>("KeyrowFailJob", {"cause: string"}, {"never: string"}),
      stateful_op<RequestRows>("KeyrowRequestRows", {"keys: int64"},
                               {"requests: string", "rows: int32"}, {"mode: {'preview', 'find'}"}),
      stateful_op<SplitGradient>("KeyrowSplitGradient", {"keys: int64", "values: float"},
                                 {"messages: string"}),
      stateful_op<AddGradients>("KeyrowAddGradients", {"messages: string"}, {}),
      stateful_op<Post>("KeyrowPost", {"channel: string", "activity: string", "parts: string"},
                        {"requests: string"}),
      stateful_op<Wait>("KeyrowWait", {"channel: string"}, {"pings: string"}),
      stateful_op<Collect>("KeyrowCollect", {"channel: string"}, {"parts: string"}),
      stateful_op<NoteTimes>("KeyrowNoteTimes", {"anchor: resource", "keys: int64"}, {},
                             {"table: int", "times: int", "of: {'lookup', 'gradient'}"}),
  };
}

}  // namespace keyrow::tensorflow
