#include "engine/run_storage.h"

#include <algorithm>

#include "engine/delivery.h"
#include "io/spool.h"

namespace convserve {

namespace {

class Storage {
 public:
  // Without `joined_inputs` it only checks, and holds no output.
  Storage(const Batch& batch, const Plan& plan, const SpillFolder& spill_folder,
          Claim* joined_inputs)
      : batch_(batch), plan_(plan), spill_folder_(spill_folder), joined_inputs_(joined_inputs) {}

  RunTensors tensors() const {
    RunTensors made{.spill_folder = spill_folder_};
    for (size_t i = 0; i < plan_.inputs.size(); ++i) made.inputs.push_back(input(i));
    for (size_t i = 0; i < plan_.outputs.size(); ++i) made.outputs.push_back(output(i));
    spill_folder_.require_room(spill_bytes_of(plan_, [&](bool is_input, size_t i) {
      return (is_input ? made.inputs : made.outputs)[i].pipe() != nullptr;
    }));
    return made;
  }

 private:
  StoredTensor input(size_t index) const {
    if (!batch_.is_lone()) return joined_input(index);
    const PreparedInput& input = batch_.first().inputs[index];
    if (input.value) return StoredTensor(*input.value);
    if (input.image) return piped(input.type, input.image->order());
    return {input.type, input.order.value_or(plan_.input_orders[index]), input.stream};
  }

  // A tail reads all of the plan's outputs, and makes the model's from them.
  StoredTensor output(size_t index) const {
    const TensorType& type = plan_.outputs[index];
    if (const auto& subnet = batch_.first().subnet) return StoredTensor(subnet->outputs[index]);
    if (batch_.model().tail) return held(type);
    const OutputForm* wanted = take_forms(index);
    if (is_read_for_objects(index)) return held(type);
    if (wanted == nullptr) return {type, plan_.output_orders[index], nullptr};
    if (is_piped(*wanted, type))
      return piped(type, wanted->order_for(type, plan_.output_orders[index]));
    if (!batch_.first().ticket->request().is_in_process) require_one_message(type.bytes());
    return held(type);
  }

  bool is_piped(const OutputForm& form, const TensorType& type) const {
    return batch_.is_lone() && !is_read_for_objects(form.index()) &&
           Delivery::streams(batch_.first(), form, type);
  }

  bool is_read_for_objects(size_t index) const {
    return std::ranges::any_of(batch_.members, [&](const PreparedRequest& member) {
      return member.objects && member.objects->reads(index);
    });
  }

  void claim(const PreparedRequest& request, Use use, int64_t bytes) const {
    if (joined_inputs_ != nullptr) request.ticket->memory().grow(use, bytes);
  }

  // Checks each form in which the output is wanted, and claims what it takes to make. Returns one
  // of them, or null if no request wants the output.
  const OutputForm* take_forms(size_t index) const {
    const OutputForm* wanted = nullptr;
    for (const PreparedRequest& member : batch_.members) {
      const auto form = std::ranges::find(member.outputs, index, &OutputForm::index);
      if (form == member.outputs.end()) continue;
      TensorType type = plan_.outputs[index];
      if (!batch_.is_lone()) type.shape[0] = member.samples;
      Delivery::check(member, *form, type);
      const bool is_collected = !member.ticket->request().transfer;
      claim(member, Use::Encoders, form->working_bytes(type, is_piped(*form, type), is_collected));
      wanted = &*form;
    }
    return wanted;
  }

  // Each request claims for its own samples.
  StoredTensor held(const TensorType& type) const {
    if (joined_inputs_ == nullptr) return {type, row_major_order(type.shape.size()), nullptr};
    for (const PreparedRequest& member : batch_.members) {
      claim(member, Use::Results,
            batch_.is_lone() ? type.bytes() : type.bytes() / batch_.samples() * member.samples);
    }
    return StoredTensor(Tensor(type));
  }

  StoredTensor piped(const TensorType& type, const AxisOrder& order) const {
    return {type, order, std::make_shared<Spool>(type.bytes(), spill_folder_)};
  }

  StoredTensor joined_input(size_t index) const {
    joined_inputs_->grow(Use::Inputs, plan_.inputs[index].bytes());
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
  Claim* joined_inputs_;
};

}  // namespace

RunTensors store_tensors(const Batch& batch, const Plan& plan, const SpillFolder& spill_folder,
                         Claim& joined_inputs) {
  return Storage(batch, plan, spill_folder, &joined_inputs).tensors();
}

std::vector<StoredTensor> check_storage(const Batch& batch, const Plan& plan,
                                        const SpillFolder& spill_folder) {
  return Storage(batch, plan, spill_folder, nullptr).tensors().inputs;
}

}  // namespace convserve
