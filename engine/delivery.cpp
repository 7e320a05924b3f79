#include "engine/delivery.h"

#include "base/text.h"
#include "engine/transfer.h"

namespace convserve {

namespace {

// Below this, handing a reply to another thread costs more than copying it on the device's.
constexpr int64_t kSmallReply = 1 << 16;
// A larger result is turned into its mask or file as it is made, and never held whole.
constexpr int64_t kLargestHeldResult = int64_t{32} << 20;

std::unique_ptr<OutputSink> open_sink(Ticket& ticket, size_t output, const OutputHeader& header) {
  if (const auto& transfer = ticket.request().transfer)
    return transfer->open_output(output, header);
  return std::make_unique<OutputCollector>(header, ticket.response().outputs[output],
                                           &ticket.memory());
}

}  // namespace

void Delivery::check(const PreparedRequest& request, const OutputForm& form,
                     const TensorType& type) {
  const Request& sent = request.ticket->request();
  with_context("output " + in_quotes(form.name()),
               [&] { form.check(type, sent.transfer || sent.is_in_process); });
}

bool Delivery::streams(const PreparedRequest& request, const OutputForm& form,
                       const TensorType& type) {
  return request.ticket->request().transfer ||
         (form.shrinks() && type.bytes() > kLargestHeldResult &&
          (!form.encodes() || form.makes_one_file(type)));
}

void Delivery::send_piped(const PreparedRequest& request,
                          const std::vector<StoredTensor>& results) const {
  send(request, results, /*piped=*/true);
}

void Delivery::send_held(const PreparedRequest& request,
                         const std::vector<StoredTensor>& results) const {
  send(request, results, /*piped=*/false);
  Ticket& ticket = *request.ticket;
  if (request.objects) {
    ticket.run(ticket.request().transfer ? &resources_.pumps : &resources_.encoders, "objects",
               [&ticket, form = *request.objects, results] {
                 form.send(results, [&](const OutputHeader& header) {
                   return open_sink(ticket, form.position(), header);
                 });
               });
  }
  ticket.confirm_outputs();
}

void Delivery::send_objects(const PreparedRequest& request, const ObjectsForm& form,
                            const std::vector<std::vector<FoundObject>>& found) {
  form.send_found(found, std::bind_front(open_sink, std::ref(*request.ticket), form.position()));
}

Workers* Delivery::workers_for(const Ticket& ticket, const OutputForm& form,
                               const StoredTensor& result) const {
  if (ticket.request().transfer || result.pipe() != nullptr) return &resources_.pumps;
  // A tensor that stays in the process is handed over as it is.
  const bool is_quick = result.type().bytes() < kSmallReply || ticket.request().is_in_process;
  return is_quick && !form.encodes() ? nullptr : &resources_.encoders;
}

void Delivery::send(const PreparedRequest& request, const std::vector<StoredTensor>& results,
                    bool piped) const {
  Ticket& ticket = *request.ticket;
  std::vector<WireTensor>& collected = ticket.response().outputs;
  const size_t count = request.outputs.size() + (request.objects ? 1 : 0);
  if (!ticket.request().transfer && collected.empty()) collected.resize(count);
  for (size_t next = 0, i = 0; i < count; ++i) {
    if (request.objects && request.objects->position() == i) continue;
    const OutputForm& form = request.outputs[next++];
    const StoredTensor& result = results[form.index()];
    if ((result.pipe() != nullptr) != piped) continue;
    ticket.watch(result.bytes());
    const OutputForm::Sources sources = request.fit.of(form.index());
    ticket.run(workers_for(ticket, form, result), "output " + in_quotes(form.name()),
               [&ticket, i, form, result, sources = std::vector(sources.begin(), sources.end())] {
                 form.send(result, sources, [&](const OutputHeader& header) {
                   return open_sink(ticket, i, header);
                 });
               });
  }
}

}  // namespace convserve
