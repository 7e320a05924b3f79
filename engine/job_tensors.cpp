#include "base/text.h"
#include "engine/job.h"
#include "io/spool.h"

// Where a job's tensors lie while it runs, and how they get there and away.

namespace convserve {
namespace {

// Below this, handing a reply to another thread costs more than copying it on the device's.
constexpr int64_t kSmallReply = 1 << 16;
// A larger result is turned into its mask or file as it is made, and never held whole.
constexpr int64_t kLargestHeldResult = int64_t{32} << 20;

AxisOrder order_of(const PreparedInput& input, const AxisOrder& planned) {
  return input.image ? input.image->order() : input.order.value_or(planned);
}

}  // namespace

std::shared_ptr<ByteBuffer> Job::new_spool(const TensorType& type, int64_t& bytes) const {
  buffers_->grow_to(bytes += Spool::bytes_in_memory(type.bytes()));
  return std::make_shared<Spool>(type.bytes(), services_.spill_folder);
}

StoredTensor Job::store_input(const PreparedInput& input, const AxisOrder& order,
                              int64_t& bytes) const {
  if (input.value) return StoredTensor(*input.value);
  return {input.type, order, input.image ? new_spool(input.type, bytes) : input.stream};
}

Job::Output Job::store_output(const OutputForm& form, const Plan& plan, int64_t& bytes) const {
  const TensorType& type = plan.outputs[form.index()];
  const bool is_streamed = request_.transfer != nullptr;
  with_context("output " + in_quotes(form.name()), [&] { form.check(type, is_streamed); });
  const bool is_too_large_to_hold = form.shrinks() && type.bytes() > kLargestHeldResult &&
                                    (!form.encodes() || type.shape[0] == 1);
  if (is_streamed || is_too_large_to_hold) {
    const AxisOrder order = form.order_for(type, plan.output_orders[form.index()]);
    return {form, {type, order, new_spool(type, bytes)}, order, std::nullopt};
  }
  require_one_message(type.bytes());
  buffers_->grow_to(bytes += type.bytes());
  const Tensor tensor(type);
  return {form, StoredTensor(tensor), {}, tensor};
}

void Job::require_room_to_spill(const Plan& plan, const RunTensors& tensors) const {
  if (!plan.split) return;
  const int64_t bytes = spill_bytes_of(plan, [&](bool is_input, size_t i) {
    return dynamic_cast<Spool*>((is_input ? tensors.inputs : tensors.outputs)[i].bytes().get()) !=
           nullptr;
  });
  services_.spill_folder.require_room(bytes);
}

std::unique_ptr<Run> Job::start(std::shared_ptr<const Plan> plan) {
  int64_t bytes = input_bytes_;
  RunTensors tensors{.spill_folder = services_.spill_folder};
  std::vector<AxisOrder> input_orders(request_.inputs.size());
  for (const PreparedInput& input : inputs_) {
    const AxisOrder order = order_of(input, plan->input_orders[tensors.inputs.size()]);
    tensors.inputs.push_back(store_input(input, order, bytes));
    if (!input.stream) continue;
    // A config's reshape gives the client's tensor other axes, but then both are row-major.
    const size_t sent_rank = request_.inputs[input.sent_index].shape.size();
    input_orders[input.sent_index] = sent_rank == order.size() ? order : row_major_order(sent_rank);
  }
  tail_inputs_.clear();
  for (size_t i = 0; i < plan->outputs.size(); ++i) {
    if (model_->tail) {
      buffers_->grow_to(bytes += plan->outputs[i].bytes());
      tensors.outputs.emplace_back(tail_inputs_.emplace_back(plan->outputs[i]));
    } else {
      tensors.outputs.emplace_back(plan->outputs[i], plan->output_orders[i], nullptr);
    }
  }
  std::vector<Output> outputs;
  for (const OutputForm& form : inference_.outputs()) {
    if (model_->tail) break;
    tensors.outputs[form.index()] = outputs.emplace_back(store_output(form, *plan, bytes)).stored;
  }

  require_room_to_spill(*plan, tensors);
  std::unique_ptr<Run> run = Run::start(std::move(plan), tensors);

  outputs_ = std::move(outputs);
  leave_queue();
  if (request_.transfer) {
    request_.transfer->accept(response_, input_orders);
  } else {
    response_.outputs.resize(outputs_.size());
  }
  start_pumps(tensors.inputs);
  return run;
}

void Job::start_pumps(const std::vector<StoredTensor>& inputs) {
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs_[i].image) streams_.push_back(inputs[i].bytes());
    }
    for (const Output& output : outputs_) streams_.push_back(output.stored.bytes());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs_[i].image) continue;
    start_part(&services_.pumps, "input " + in_quotes(model_->served.inputs[i].port.name),
               [this, i, target = inputs[i]] { inputs_[i].image->write_to(target); });
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].tensor) start_pump(i);
  }
}

void Job::start_pump(size_t output) {
  const auto open = [this, output](const OutputHeader& header) -> std::unique_ptr<OutputSink> {
    if (request_.transfer) return request_.transfer->open_output(output, header);
    return std::make_unique<OutputCollector>(header, response_.outputs[output]);
  };
  const Output& result = outputs_[output];
  start_part(&services_.pumps, "output " + in_quotes(result.form.name()), [this, &result, open] {
    result.form.stream(result.stored, result.order, fit_.of(result.form.index()), open);
  });
}

void Job::deliver(const std::vector<Tensor>& results) {
  const bool is_streamed = request_.transfer != nullptr;
  for (const OutputForm& form : inference_.outputs()) {
    const Tensor& result = results[form.index()];
    with_context("output " + in_quotes(form.name()),
                 [&] { form.check(result.type(), is_streamed); });
    buffers_->grow(result.type().bytes());
    outputs_.push_back({form, StoredTensor(result),
                        form.order_for(result.type(), row_major_order(result.shape().size())),
                        result});
  }
  if (is_streamed) {
    for (size_t i = 0; i < outputs_.size(); ++i) start_pump(i);
  } else {
    response_.outputs.resize(outputs_.size());
    make_held_outputs();
  }
}

void Job::make_held_outputs() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<Tensor>& tensor = outputs_[i].tensor;
    if (!tensor) continue;
    const OutputForm& form = outputs_[i].form;
    const bool is_quick = tensor->type().bytes() < kSmallReply && !form.encodes();
    start_part(is_quick ? nullptr : &services_.codecs, "output " + in_quotes(form.name()),
               [this, i, &form, result = *tensor] {
                 response_.outputs[i] = form.make(result, fit_.of(form.index()));
               });
  }
}

}  // namespace convserve
