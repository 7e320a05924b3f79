#include <unistd.h>

#include <deque>
#include <future>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/run_job.h"

namespace convserve {
namespace {

// So that one picture is decoded and another encoded while a third is computed.
constexpr size_t kMostJobsAtOnce = 4;

// A large file keeps every core busy by itself, and may need all of the memory.
bool must_run_alone(const FileJob& job) {
  constexpr uintmax_t kLargeFile = 32 << 20;
  return std::ranges::any_of(job.inputs, [](const TensorFile& input) {
    std::error_code missing;
    // A Zarr store is a folder, whose size is given as the largest.
    return std::filesystem::file_size(input.path, missing) > kLargeFile;
  });
}

// Runs a few jobs at a time, and reports them in order, with one progress bar for all.
class JobRunner {
 public:
  JobRunner(Endpoint& endpoint, const std::vector<FileJob>& jobs, const InferOptions& options)
      : endpoint_(endpoint), jobs_(jobs), options_(options), progress_(jobs.size()) {}

  // Returns whether all succeeded.
  bool run() {
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const bool is_alone = must_run_alone(jobs_[i]);
      while (running_.size() >= (is_alone ? 1 : kMostJobsAtOnce)) finish_oldest();
      running_.push_back(std::async(std::launch::async, &JobRunner::run_one, this, i));
      if (is_alone) finish_oldest();
    }
    while (!running_.empty()) finish_oldest();
    if (has_written_a_mask_ && !options_.palette && isatty(STDERR_FILENO) != 0) {
      say("A mask holds class numbers, so it looks black in a viewer. Add --palette to give them "
          "colours, or --overlay to see them on the picture.");
    }
    return has_all_succeeded_;
  }

 private:
  std::string name_of(size_t job) const { return jobs_[job].inputs.front().path.string(); }

  void print(std::ostream& stream, const std::string& words) {
    const std::scoped_lock lock(mutex_);
    bar_.erase();
    stream << words << std::flush;
  }

  void say(const std::string& line) { print(std::cerr, printable(line) + '\n'); }

  void note_progress(size_t job, double done) {
    const std::scoped_lock lock(mutex_);
    total_progress_ += done - std::exchange(progress_[job], done);
    bar_.show(total_progress_ / static_cast<double>(jobs_.size()));
  }

  JobOutcome run_one(size_t job) {
    const auto describe = [this, job](const std::string& preprocessing) {
      // A line for each of a folder's pictures would bury any error.
      if (job == 0 || !jobs_[job].is_from_folder) say(name_of(job) + ": " + preprocessing);
    };
    return run_job(endpoint_, jobs_[job], options_,
                   {.say = std::bind_front(&JobRunner::say, this),
                    .accept = describe,
                    .report = std::bind_front(&JobRunner::note_progress, this, job)});
  }

  void finish_oldest() {
    const size_t job = finished_++;
    std::future<JobOutcome> oldest = std::move(running_.front());
    running_.pop_front();
    JobOutcome outcome;
    try {
      outcome = outcome_of(job, oldest);
    } catch (const Error& error) {
      say(text("error: {}", error.within(name_of(job)).what()));
      outcome.report = {{"input", name_of(job)}, {"error", error.what()}};
      has_all_succeeded_ = false;
    }
    has_written_a_mask_ |= outcome.has_written_a_mask;
    std::string lines;
    for (const auto& [output, table] : outcome.tables) {
      const bool needs_heading = jobs_.size() > 1 || outcome.tables.size() > 1;
      if (needs_heading) lines += printable(text("{}: {}", name_of(job), output)) + '\n';
      lines += table;
    }
    print(std::cout, options_.json ? as_line(outcome.report) : lines);
    note_progress(job, 1);
  }

  // One that found no room may have been kept out by the others, and is tried again without them.
  JobOutcome outcome_of(size_t job, std::future<JobOutcome>& first_try) {
    try {
      return first_try.get();
    } catch (const Error& error) {
      if (error.code() != Code::Unavailable || jobs_.size() == 1) throw;
    }
    for (const std::future<JobOutcome>& other : running_) other.wait();
    return run_one(job);
  }

  Endpoint& endpoint_;
  const std::vector<FileJob>& jobs_;
  const InferOptions& options_;
  size_t finished_ = 0;
  bool has_all_succeeded_ = true;
  bool has_written_a_mask_ = false;

  std::mutex mutex_;
  ProgressBar bar_;
  std::vector<double> progress_;
  double total_progress_ = 0;
  // Last, so that they end first.
  std::deque<std::future<JobOutcome>> running_;
};

std::unique_ptr<Endpoint> open_endpoint(const InferOptions& options, EngineOptions engine_options) {
  if (!options.server.url.empty()) return open_remote(options.server, options.model);
  ModelSource source = source_at(options.model);
  if (!options.image.config.empty()) source.given_image_config = options.image.config;
  if (!options.labels.empty()) source.labels = options.labels;
  engine_options.warms_up = false;
  return open_local(source, engine_options);
}

}  // namespace

int infer(InferOptions options, const EngineOptions& engine_options) {
  options.max_image_pixels = engine_options.max_image_pixels;
  const std::unique_ptr<Endpoint> endpoint = open_endpoint(options, engine_options);
  const std::vector<FileJob> jobs = plan_jobs(options, *endpoint);
  return JobRunner(*endpoint, jobs, options).run() ? 0 : 1;
}

}  // namespace convserve
