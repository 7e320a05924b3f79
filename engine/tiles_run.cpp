#include "engine/tiles_run.h"

#include <algorithm>
#include <future>

#include "base/text.h"
#include "engine/delivery.h"
#include "engine/tail_run.h"
#include "engine/tiles_fit.h"
#include "engine/transfer.h"
#include "graph/copy.h"
#include "imaging/coverage.h"
#include "imaging/scene_objects.h"
#include "io/spool.h"

namespace convserve {
namespace {

// So that the devices have work while one batch is cut and another is blended.
constexpr size_t kBatchesUnderWay = 3;

class TilesRun {
 public:
  TilesRun(PreparedRequest request, const Resources& resources)
      : request_(std::move(request)),
        resources_(resources),
        grid_(ticket().model(), request_.inputs[0].type),
        scene_size_{grid_.size[0], grid_.size[1]} {}

  void run() {
    ticket().timer().end_wait();
    request_.check_wanted();
    request_.place.slot.reset();
    ticket().timer().record_waits();
    const StoredTensor input = start_streams();
    const int64_t samples = grid_.whole.shape[0];
    std::vector<std::vector<FoundObject>> found;
    for (sample_ = 0; sample_ < samples; ++sample_) {
      scene_ = SceneObjects(scene_size_);
      run_sample(input.samples({sample_, sample_ + 1}));
      if (request_.objects) found.push_back(objects_in_image());
    }
    ticket().timer().metrics().record_run(samples, ticket().timer().end(Stage::Compute));
    if (request_.objects) Delivery::send_objects(request_, *request_.objects, found);
    ticket().confirm_outputs();
  }

 private:
  struct Blended {
    size_t output;
    Blender blender;
    StoredTensor result;
  };

  struct TileBatch {
    Tensor input;
    // Of each tile in it.
    std::vector<Index> starts;
    std::future<std::vector<StoredTensor>> results;
  };

  Ticket& ticket() const { return *request_.ticket; }
  size_t first_axis() const { return grid_.form.first_spatial_axis(); }

  StoredTensor piped(const TensorType& type, const AxisOrder& order) const {
    return {type, order, std::make_shared<Spool>(type.bytes(), resources_.spill_folder)};
  }

  void claim_memory() const {
    TensorType band = grid_.whole;
    band.shape[0] = 1;
    band.shape[first_axis()] = std::min(grid_.size[0], grid_.tiling.size[0]);
    int64_t batch = grid_.input_type(grid_.batch).bytes();
    for (const TensorType& type : grid_.output_types(grid_.batch)) batch += type.bytes();
    int64_t bytes = checked_add(band.bytes(), checked_multiply(batch, kBatchesUnderWay + 1));
    for (const Blended& output : blended_)
      bytes = checked_add(bytes, output.blender.working_bytes());
    with_context("one row of tiles", [&] { ticket().memory().grow(Use::Results, bytes); });
  }

  // Opens the results, and returns the input.
  StoredTensor start_streams() {
    const std::shared_ptr<Transfer>& transfer = ticket().request().transfer;
    std::vector<StoredTensor> results(ticket().model().served.outputs.size(),
                                      StoredTensor(Tensor()));
    for (const OutputForm& form : request_.outputs) {
      Blender blender = grid_.blender(form.index());
      const TensorType type = blender.type(grid_.whole.shape[0]);
      Delivery::check(request_, form, type);
      if (form.order_for(type, blender.order()) != blender.order())
        reject("output {} has no channels to take a softmax of", in_quotes(form.name()));
      ticket().memory().grow(Use::Encoders, form.working_bytes(type, /*is_piped=*/true, !transfer));
      results[form.index()] = piped(type, blender.order());
      blended_.push_back({form.index(), std::move(blender), results[form.index()]});
    }
    claim_memory();

    const PreparedInput& sent = request_.inputs[0];
    const AxisOrder order = sent.order.value_or(
        (grid_.form.channels_last ? row_major_order : channels_last_order)(sent.type.shape.size()));
    if (transfer) transfer->accept(ticket().response(), {sent.stream ? order : AxisOrder{}});
    Delivery(resources_).send_piped(request_, results);
    if (sent.value) return StoredTensor(*sent.value);
    if (!sent.image) return {sent.type, order, sent.stream};
    StoredTensor input = piped(sent.type, sent.image->order());
    ticket().watch(input.bytes());
    ticket().run(&resources_.pumps,
                 "input " + in_quotes(ticket().model().served.inputs[0].port.name),
                 [image = sent.image, input] { image->write_to(input); });
    return input;
  }

  void run_sample(const StoredTensor& sample) {
    const Index& tops = grid_.starts[0];
    for (size_t row = 0; row < tops.size(); ++row) {
      Box band = whole_box(sample.type().shape);
      Interval& rows = band[first_axis()];
      rows = Interval{tops[row], tops[row] + grid_.tiling.size[0]}.clipped(grid_.size[0]);
      if (Pipe* pipe = sample.pipe())
        pipe->expect_band(TensorType{grid_.whole.dtype, extents(band)}.bytes());
      cut_band(sample, band, tops[row]);
      rows = {0, row + 1 < tops.size() ? tops[row + 1] : grid_.size[0]};
      // A tensor that its client sends in another order has later rows among these.
      if (sample.order()[1] == first_axis()) sample.discard(band);
    }
    submit_next();
    while (!under_way_.empty()) take_oldest();
    for (Blended& output : blended_) output.blender.write_before(std::nullopt, part_of(output));
  }

  // Empty unless tiles without data are to be skipped, which only a detector's can be.
  std::vector<bool> columns_with_data(Interval rows) const {
    const std::vector<Provenance>& sources = request_.inputs[0].sources;
    if (!blended_.empty() || sources.empty()) return {};
    const Provenance& source = sources[sample_];
    return source.coverage && source.mapping == ImageMapping{}
               ? source.coverage->columns_with_data(rows)
               : std::vector<bool>{};
  }

  void cut_band(const StoredTensor& sample, const Box& band, int64_t top) {
    const Tensor values = sample.read(band);
    const std::vector<bool> has_data = columns_with_data(band[first_axis()]);
    Box places = {{0, 1}};
    for (const Index& starts : std::span(grid_.starts).subspan(1))
      places.push_back({0, std::ssize(starts)});
    for_each_index(places, [&](const Index& place) {
      Index start = {top};
      for (size_t axis = 1; axis < place.size(); ++axis)
        start.push_back(grid_.starts[axis][place[axis]]);
      const Interval columns = tile_at(start).back();
      if (!has_data.empty() && std::none_of(has_data.begin() + columns.begin,
                                            has_data.begin() + columns.end, std::identity{})) {
        ++tiles_done_;
        return;
      }
      add_tile(values, band, start);
    });
  }

  // The part of it that lies in the image.
  Box tile_at(const Index& start) const {
    Box tile;
    for (size_t axis = 0; axis < start.size(); ++axis)
      tile.push_back(
          Interval{start[axis], start[axis] + grid_.tiling.size[axis]}.clipped(grid_.size[axis]));
    return tile;
  }

  void add_tile(const Tensor& values, const Box& band, const Index& start) {
    if (next_.starts.empty()) {
      next_.input = Tensor(grid_.input_type(grid_.batch));
      std::fill_n(next_.input.data(), next_.input.type().bytes(), std::byte{});
    }
    View from = View::row_major(values.type());
    View to = View::row_major(next_.input.type());
    int64_t source = 0;
    int64_t target = std::ssize(next_.starts) * to.strides[0];
    for (size_t axis = first_axis(); const Interval& part : tile_at(start)) {
      from.region[axis] = {0, part.size()};
      source += (part.begin - band[axis].begin) * from.strides[axis];
      target += (part.begin - start[axis - first_axis()]) * to.strides[axis];
      ++axis;
    }
    to.region = from.region;
    const int64_t width = size_of(values.dtype());
    copy_elements(from, values.data() + (source * width), to,
                  next_.input.data() + (target * width));
    next_.starts.push_back(start);
    if (std::ssize(next_.starts) == grid_.batch) submit_next();
  }

  void submit_next() {
    if (next_.starts.empty()) return;
    if (under_way_.size() == kBatchesUnderWay) take_oldest();
    ticket().check_wanted();
    TileBatch& batch = under_way_.emplace_back(std::exchange(next_, {}));
    const int64_t count = grid_.has_fixed_batch ? grid_.batch : std::ssize(batch.starts);
    const Tensor input =
        StoredTensor(std::exchange(batch.input, {})).samples({0, count}).read_all();
    if (!output_types_.contains(count)) output_types_[count] = grid_.output_types(count);
    const std::vector<Tensor> outputs(output_types_[count].begin(), output_types_[count].end());

    const auto promise = std::make_shared<std::promise<std::vector<StoredTensor>>>();
    batch.results = promise->get_future();
    PreparedRequest run{.ticket = request_.ticket,
                        .place = {.arrival = Clock::now(), .priority = request_.place.priority},
                        .must_run_alone = true};
    run.inputs.push_back({.type = input.type(), .value = input});
    // The run holds the ticket while this is called.
    const auto then = [promise, outputs, &ticket = ticket(), &resources = resources_,
                       priority = request_.place.priority] {
      const std::vector<StoredTensor> planned(outputs.begin(), outputs.end());
      if (!ticket.model().tail) {
        promise->set_value(planned);
        return;
      }
      ticket.run(nullptr, "", [&] {
        PreparedRequest tail;
        tail.ticket = ticket.shared_from_this();
        tail.place.priority = priority;
        start_tail(std::move(tail), planned, resources,
                   [promise](const PreparedRequest& /*request*/,
                             const std::vector<StoredTensor>& made) { promise->set_value(made); });
      });
    };
    run.subnet = {&ticket().model().plans, outputs, then};
    resources_.submit(std::move(run));
  }

  StoredTensor part_of(const Blended& output) const {
    return output.result.samples({sample_, sample_ + 1});
  }

  // A run that fails has told the ticket why, and breaks its promise.
  void take_oldest() {
    TileBatch batch = std::move(under_way_.front());
    under_way_.pop_front();
    const std::vector<StoredTensor> results = batch.results.get();
    for (Blended& output : blended_) {
      const Tensor tiles = results[output.output].read_all().converted(DType::Float32);
      for (int64_t i = 0; const Index& start : batch.starts) {
        output.blender.write_before(start[0], part_of(output));
        output.blender.add(tiles, i++, start);
      }
    }
    if (request_.objects) add_objects(*request_.objects, results, batch.starts);
    tiles_done_ += std::ssize(batch.starts);
    if (const std::shared_ptr<Transfer>& transfer = ticket().request().transfer)
      transfer->report(static_cast<double>(tiles_done_) /
                       static_cast<double>(grid_.count * grid_.whole.shape[0]));
  }

  void add_objects(const ObjectsForm& form, const std::vector<StoredTensor>& results,
                   const std::vector<Index>& starts) {
    std::vector<ImagePlace> places;
    places.reserve(grid_.batch);
    for (const Index& start : starts) {
      places.push_back({{grid_.tiling.size[0], grid_.tiling.size[1]},
                        {1, 1, static_cast<double>(start[1]), static_cast<double>(start[0])},
                        scene_size_});
    }
    if (grid_.has_fixed_batch) places.resize(grid_.batch, places.back());
    const std::vector<std::vector<FoundObject>> found = form.find(results, places);
    for (size_t i = 0; i < starts.size(); ++i) scene_.add(tile_at(starts[i]), found[i]);
  }

  // The tiles were cut after any resizing.
  std::vector<FoundObject> objects_in_image() const {
    std::vector<FoundObject> all = scene_.merged();
    const std::vector<Provenance>& sources = request_.inputs[0].sources;
    if (sources.empty()) return all;
    std::vector<FoundObject> kept;
    for (FoundObject& object : all) {
      if (move_to_image(object, {scene_size_, sources[sample_].mapping, sources[sample_].size}))
        kept.push_back(object);
    }
    return kept;
  }

  // First, so that its ticket goes last.
  PreparedRequest request_;
  const Resources& resources_;
  const TileGrid grid_;
  const ImageSize scene_size_;
  std::vector<Blended> blended_;
  SceneObjects scene_{scene_size_};
  // By the number of tiles in a batch.
  std::map<int64_t, std::vector<TensorType>> output_types_;
  TileBatch next_;
  std::deque<TileBatch> under_way_;
  int64_t sample_ = 0;
  int64_t tiles_done_ = 0;
};

}  // namespace

void start_tiles(PreparedRequest request, const Resources& resources) {
  const std::shared_ptr<Ticket> ticket = request.ticket;
  ticket->run(&resources.pumps, "", [request = std::move(request), &resources] mutable {
    TilesRun(std::move(request), resources).run();
  });
}

}  // namespace convserve
