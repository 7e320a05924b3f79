#include "cli/estimate.h"

#include "base/stopwatch.h"
#include "cli/profile.h"

namespace convserve {
namespace {

// Takes rows and drops them, until its time is up.
class TimedSink : public ByteBuffer {
 public:
  explicit TimedSink(int64_t size) : size_(size) {}

  int64_t size() const override { return size_; }
  void read(int64_t /*offset*/, std::span<std::byte> /*to*/) override {}

  void write(int64_t offset, std::span<const std::byte> from) override {
    constexpr double kTrialSeconds = 0.5;
    const int64_t end = offset + std::ssize(from);
    seconds_ += stopwatch_.lap();
    // The first rows also pay for those above a region, and for a file that is decoded whole.
    if (first_end_ == 0) std::tie(first_end_, first_seconds_) = std::pair{end, seconds_};
    end_ = end;
    if (seconds_ - first_seconds_ > kTrialSeconds) fail(Code::Cancelled, "the trial is over");
  }

  double seconds_for_all() const {
    if (end_ == first_end_) return seconds_;
    return first_seconds_ + ((seconds_ - first_seconds_) * static_cast<double>(size_ - first_end_) /
                             static_cast<double>(end_ - first_end_));
  }

 private:
  int64_t size_;
  Stopwatch stopwatch_;
  double seconds_ = 0;
  double first_seconds_ = 0;
  int64_t end_ = 0;
  int64_t first_end_ = 0;
};

double seconds_to_decode(const PreparedInput& input) {
  const auto sink = std::make_shared<TimedSink>(input.type.bytes());
  try {
    input.image->write_to({input.type, input.image->order(), sink});
  } catch (const Error& error) {
    if (error.code() != Code::Cancelled) throw;
  }
  return sink->seconds_for_all();
}

}  // namespace

double estimate_seconds(const std::shared_ptr<const Plan>& plan,
                        const std::vector<PreparedInput>& inputs, const SpillFolder& spill_folder,
                        int threads) {
  double decoding = 0;
  for (const PreparedInput& input : inputs) decoding += input.image ? seconds_to_decode(input) : 0;
  const double computing = extrapolate_seconds(plan, spill_folder);
  // The decoder has one thread, and takes its core from the others.
  return std::max(decoding, computing + (decoding / threads));
}

}  // namespace convserve
