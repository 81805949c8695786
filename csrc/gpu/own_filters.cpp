#include "own_filters.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>

#include "steps.h"
#include "trace.h"

namespace simsearch::gpu {
namespace {

constexpr int64_t kMaskAlign = kPredicateRows / 8;

int64_t mask_bytes(const Search& search) { return round_up(search.corpus.count, kPredicateRows) / 8; }

// What is sent: words that will lie at `base` on the device, and point to each other there.
class Image {
 public:
  explicit Image(const void* base) : base_(reinterpret_cast<int64_t>(base)) {}

  int64_t address(int64_t word) const { return base_ + 8 * word; }

  // Returns the first of the words.
  int64_t append(const void* from, int64_t bytes) {
    const int64_t first = words.size();
    words.resize(first + ceil_div(bytes, 8));
    if (from && bytes) memcpy(&words[first], from, bytes);
    return first;
  }

  int64_t append_program(const Step* program) {
    steps_.assign(program, program + step_count(program));
    for (Step& step : steps_) {
      if (step.data_bytes()) step.a = address(append_once(reinterpret_cast<const void*>(step.a), step.data_bytes()));
    }
    return append(steps_.data(), steps_.size() * sizeof(Step));
  }

  std::vector<int64_t> words;

 private:
  // Programs may share their data. A little of it is copied again sooner than it is looked up.
  int64_t append_once(const void* from, int64_t bytes) {
    if (bytes <= 256) return append(from, bytes);
    const auto [copy, is_new] = copies_.try_emplace({from, bytes});
    if (is_new) copy->second = append(from, bytes);
    return copy->second;
  }

  int64_t base_;
  std::vector<Step> steps_;
  std::map<std::pair<const void*, int64_t>, int64_t> copies_;
};

}  // namespace

int64_t own_filter_bytes(const Search& search) {
  if (!search.own) return 0;
  int64_t most = 0;
  for (int64_t query = 0; query < search.queries.rows.count; ++query) {
    int64_t bytes = sizeof(Step);
    for (const Step* step = search.own.of(query); step->op != Step::end; ++step)
      bytes += sizeof(Step) + round_up(step->data_bytes(), 8);
    most = greater(most, bytes);
  }
  return round_up(most + 8 * (2 + search.own.column_count), kMaskAlign) + mask_bytes(search);
}

void make_own_masks(const Search& search, const BatchQueries& queries, const Batch& batch) {
  Trace trace("filters");
  std::vector<const Step*> programs;
  std::vector<int64_t> program_of(queries.count);
  std::unordered_map<std::string_view, int64_t> numbers(queries.count);
  for (int i = 0; i < queries.count; ++i) {
    const Step* program = search.own.of(queries.number(i));
    const std::string_view text(reinterpret_cast<const char*>(program), step_count(program) * sizeof(Step));
    const auto [entry, is_new] = numbers.try_emplace(text, programs.size());
    if (is_new) programs.push_back(program);
    program_of[i] = entry->second;
  }

  Image image(batch.own);
  image.append(nullptr, 8 * queries.count);
  const int64_t starts = image.append(nullptr, 8 * programs.size());
  const auto& keys = search.resident.own_keys;
  const bool reads_keys = std::any_of(keys.begin(), keys.end(), [](const int64_t* column) { return column; });
  const int64_t columns = reads_keys ? image.address(image.append(keys.data(), 8 * keys.size())) : 0;
  for (size_t i = 0; i < programs.size(); ++i) {
    const int64_t first = image.append_program(programs[i]);
    image.words[starts + i] = image.address(first);
  }
  const int64_t masks = round_up(image.address(image.words.size()), kMaskAlign);
  for (int i = 0; i < queries.count; ++i) image.words[i] = masks + program_of[i] * mask_bytes(search);

  search.call.upload(const_cast<const uint32_t**>(batch.own), image.words.data(), 8 * image.words.size());
  run_programs(search.call, reinterpret_cast<const Step* const*>(image.address(starts)), int(programs.size()),
               reinterpret_cast<const int64_t* const*>(columns), ceil_div(search.corpus.count, kPredicateRows),
               reinterpret_cast<uint32_t*>(masks));
}

}  // namespace simsearch::gpu
