#include "engine/run_storage.h"

#include <algorithm>

#include "engine/delivery.h"
#include "io/spool.h"

namespace convserve {

namespace {

class Storage {
 public:
  Storage(const Batch& batch, const Plan& plan, const SpillFolder& spill_folder)
      : batch_(batch), plan_(plan), spill_folder_(spill_folder) {}

  StoredTensor input(size_t index, Claim& joined_inputs) {
    if (!batch_.is_lone()) return joined_input(index, joined_inputs);
    const PreparedInput& input = batch_.first().inputs[index];
    if (input.value) return StoredTensor(*input.value);
    if (input.image) return piped(input.type, input.image->order());
    return {input.type, input.order.value_or(plan_.input_orders[index]), input.stream};
  }

  // A tail reads all of the plan's outputs, and makes the model's from them.
  StoredTensor output(size_t index) {
    const TensorType& type = plan_.outputs[index];
    if (batch_.model().tail) return held(type);
    const OutputForm* wanted = check_forms(index);
    if (wanted == nullptr) return {type, plan_.output_orders[index], nullptr};
    if (batch_.is_lone() && Delivery::streams(batch_.first(), *wanted, type))
      return piped(type, wanted->order_for(type, plan_.output_orders[index]));
    require_one_message(type.bytes());
    return held(type);
  }

 private:
  // Returns one of the forms in which the output is wanted, or null if no request wants it.
  const OutputForm* check_forms(size_t index) const {
    const OutputForm* wanted = nullptr;
    for (const PreparedRequest& member : batch_.members) {
      const auto form = std::ranges::find(member.outputs, index, &OutputForm::index);
      if (form == member.outputs.end()) continue;
      TensorType type = plan_.outputs[index];
      if (!batch_.is_lone()) type.shape[0] = member.samples;
      Delivery::check(member, *form, type);
      wanted = &*form;
    }
    return wanted;
  }

  // Each request claims for its own samples.
  void claim(int64_t bytes) {
    claimed_ += bytes;
    const int64_t samples = batch_.samples();
    for (const PreparedRequest& member : batch_.members) {
      const int64_t share = batch_.is_lone() ? claimed_ : claimed_ / samples * member.samples;
      member.ticket->memory().grow_to(member.input_bytes + share);
    }
  }

  StoredTensor held(const TensorType& type) {
    claim(type.bytes());
    return StoredTensor(Tensor(type));
  }

  StoredTensor piped(const TensorType& type, const AxisOrder& order) {
    claim(Spool::bytes_in_memory(type.bytes()));
    return {type, order, std::make_shared<Spool>(type.bytes(), spill_folder_)};
  }

  StoredTensor joined_input(size_t index, Claim& memory) const {
    memory.grow(plan_.inputs[index].bytes());
    Tensor joined(plan_.inputs[index]);
    std::byte* next = joined.data();
    for (const PreparedRequest& member : batch_.members) {
      const std::string_view bytes =
          member.inputs[index].value.transform(&Tensor::bytes).value_or("");
      next = std::ranges::copy(std::as_bytes(std::span(bytes)), next).out;
    }
    return StoredTensor(joined);
  }

  const Batch& batch_;
  const Plan& plan_;
  const SpillFolder& spill_folder_;
  int64_t claimed_ = 0;
};

}  // namespace

RunTensors store_tensors(const Batch& batch, const Plan& plan, const SpillFolder& spill_folder,
                         Claim& joined_inputs) {
  Storage storage(batch, plan, spill_folder);
  RunTensors tensors{.spill_folder = spill_folder};
  for (size_t i = 0; i < plan.inputs.size(); ++i)
    tensors.inputs.push_back(storage.input(i, joined_inputs));
  for (size_t i = 0; i < plan.outputs.size(); ++i) tensors.outputs.push_back(storage.output(i));
  if (plan.split) {
    spill_folder.require_room(spill_bytes_of(plan, [&](bool is_input, size_t i) {
      return (is_input ? tensors.inputs : tensors.outputs)[i].pipe() != nullptr;
    }));
  }
  return tensors;
}

}  // namespace convserve
