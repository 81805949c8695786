#include "parties.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "buffer.h"
#include "predicates.h"

namespace simsearch::cpu {
namespace {

constexpr int kSampledSlots = 128;
constexpr double kScatteredPenalty = 1.7;  // listed rows are read more slowly than adjacent ones
// Nanoseconds: to test one row against a program, among its neighbours and alone.
constexpr double kListing = 0.5, kTesting = 15;

// Queries that can share a list: their programs are equal, or need the same one key or the same slots.
struct Kin {
  const Step *program, *source;
  std::vector<int64_t> queries, rows;
  double row_count = 0;  // an estimate, unless there is a source
};

const Step* source_of(const Step* step) {
  for (; step->op != Step::end; ++step) {
    if (step->required && (step->op == Step::slots || (step->op == Step::range && step->a == step->b))) return step;
  }
  return nullptr;
}

std::vector<Kin> find_kin(const Search& search) {
  std::vector<Kin> all;
  std::unordered_map<std::string_view, size_t> numbers;
  for (int64_t query = 0; query < search.queries.count; ++query) {
    const Step *program = search.own.of(query), *source = source_of(program);
    const std::string_view name(reinterpret_cast<const char*>(source ? source : program),
                                sizeof(Step) * (source ? 1 : step_count(program)));
    const auto [entry, added] = numbers.try_emplace(name, all.size());
    if (added) all.push_back({program, source, {}, {}});
    all[entry->second].queries.push_back(query);
  }
  return all;
}

// Lists the rows of all the wanted keys in one pass, which costs a hundredth of a scan. So no lists are kept.
void list_by_key(const Search& search, const Paged& keys, const std::vector<Kin*>& wanted) {
  const int bits = 66 - __builtin_clzll(wanted.size());
  std::vector<std::pair<int64_t, int32_t>> table(size_t(1) << bits, {0, -1});
  const auto entry_of = [&](int64_t key) -> auto& {
    size_t at = uint64_t(key) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (table[at].second >= 0 && table[at].first != key) at = (at + 1) & (table.size() - 1);
    return table[at];
  };
  for (size_t i = 0; i < wanted.size(); ++i) entry_of(wanted[i]->source->a) = {wanted[i]->source->a, int32_t(i)};
  // A counting sort. Each thread counts a stretch of the slots, and so learns where in each list it writes.
  const int64_t count = search.corpus.count, stretches = search.team.threads_for(4.0 * count);
  const int64_t stretch = ceil_div(count, stretches);
  Buffer<int32_t> owners(count);
  std::vector<std::vector<int64_t>> places(stretches);
  const auto each_stretch = [&](const auto& visit) {
    search.team.for_ranges(stretches, 4.0 * stretch, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        places[i].resize(wanted.size());
        for (int64_t slot = i * stretch; slot < lesser(count, (i + 1) * stretch); ++slot) visit(slot, places[i]);
      }
    });
  };
  each_stretch([&](int64_t slot, std::vector<int64_t>& found) {
    owners[slot] = search.filter.admits(slot) ? entry_of(*keys.at<int64_t>(slot)).second : -1;
    if (owners[slot] >= 0) ++found[owners[slot]];
  });
  for (size_t owner = 0; owner < wanted.size(); ++owner) {
    int64_t total = 0;
    for (std::vector<int64_t>& place : places) total += std::exchange(place[owner], total);
    wanted[owner]->rows.resize(total);
  }
  each_stretch([&](int64_t slot, std::vector<int64_t>& next) {
    if (owners[slot] >= 0) wanted[owners[slot]]->rows[next[owners[slot]]++] = slot;
  });
}

void count_rows(const Search& search, std::vector<Kin>& all) {
  std::map<int, std::vector<Kin*>> by_column;
  for (Kin& kin : all) {
    if (kin.source && kin.source->op == Step::range) by_column[kin.source->column].push_back(&kin);
  }
  for (const auto& [column, wanted] : by_column) list_by_key(search, search.own.columns[column], wanted);
  const int64_t count = search.corpus.count, stride = scattering_stride(count);
  search.team.for_ranges(all.size(), kSampledSlots * kTesting, [&](int64_t begin, int64_t end) {
    for (Kin* kin = &all[begin]; kin < all.data() + end; ++kin) {
      if (kin->source && kin->source->op == Step::slots) {
        const int64_t* slots = reinterpret_cast<const int64_t*>(kin->source->a);
        std::unique_copy(slots, slots + kin->source->b, std::back_inserter(kin->rows));
        const auto left_out = [&](int64_t slot) { return slot < 0 || slot >= count || !search.filter.admits(slot); };
        kin->rows.erase(std::remove_if(kin->rows.begin(), kin->rows.end(), left_out), kin->rows.end());
      }
      kin->row_count = kin->rows.size();
      for (int64_t i = 0, slot = 0; !kin->source && i < kSampledSlots; ++i, slot = (slot + stride) % count) {
        const bool passes = search.filter.admits(slot) && search.own.admits(kin->queries[0], slot);
        kin->row_count += passes * double(count) / kSampledSlots;
      }
    }
  });
}

void list_by_program(const Search& search, Kin& kin, Team& team) {
  const int64_t count = search.corpus.count;
  Buffer<uint32_t> mask(ceil_div(count, 32));
  const Filter filter{mask.get(), test_slots(kin.program, search.own.columns, search.filter, count, mask.get(), team)};
  kin.rows.resize(filter.passing);
  int64_t next = 0;
  filter.list(next, count, filter.passing, kin.rows.data());
}

double list_nanoseconds(const Search& search, const Kin& kin) {
  const int64_t rows = int64_t(kin.row_count);
  return scan_nanoseconds(search, rows, kin.queries.size()) +
         (kScatteredPenalty - 1) * scan_nanoseconds(search, rows, 0) +
         (kin.source ? 0 : kListing * search.corpus.count);
}

// What these queries add to the scan of all rows. The fewer pass, the later the thresholds rise.
double shared_nanoseconds(const Search& search, const Kin& kin) {
  const int64_t rows = search.filter.passing, queries = kin.queries.size();
  const double survivors = lesser<double>(rows, 400.0 * rows / (kin.row_count + 1));
  return scan_nanoseconds(search, rows, queries) - scan_nanoseconds(search, rows, 0) + queries * survivors * kTesting;
}

}  // namespace

double scan_nanoseconds(const Search& search, int64_t rows, int64_t queries) {
  const double read_rate = search.corpus.sketch && search.kernel.sketch ? 25 : 4;  // bytes a nanosecond
  return double(rows) * (search.queries.dim + 32) * (1 / read_rate + queries / search.kernel.rate);
}

void for_each_party(const Search& search, const std::function<void(const Party&, int threads)>& scan) {
  Team& team = search.team;
  std::vector<Kin> all = find_kin(search);
  count_rows(search, all);

  std::vector<std::pair<double, Kin*>> listed;
  double total = 0, saved_by_sharing = -scan_nanoseconds(search, search.filter.passing, 0);
  for (Kin& kin : all)
    saved_by_sharing += greater(0.0, list_nanoseconds(search, kin) - shared_nanoseconds(search, kin));
  std::vector<int64_t> sharing;
  for (Kin& kin : all) {
    const double alone = list_nanoseconds(search, kin);
    if (saved_by_sharing > 0 && alone > shared_nanoseconds(search, kin)) {
      sharing.insert(sharing.end(), kin.queries.begin(), kin.queries.end());
    } else {
      listed.emplace_back(alone + 30e3 * kin.queries.size(), &kin);
      total += listed.back().first;
    }
  }
  if (!sharing.empty())
    scan({{sharing.data(), 0, int64_t(sharing.size())}, nullptr, search.filter.passing}, team.threads());

  const auto scan_list = [&](Kin& kin, Team& listers) {
    if (!kin.source) list_by_program(search, kin, listers);
    const std::vector<int64_t> rows = std::move(kin.rows);
    scan({{kin.queries.data(), 0, int64_t(kin.queries.size())}, rows.data(), int64_t(rows.size())}, listers.threads());
  };
  // Those that would keep the other threads waiting get them all. The rest take one each, the longest first.
  std::sort(listed.begin(), listed.end(), std::greater<>());
  const int threads = search.kernel.threaded ? team.threads_for(total) : 1;
  size_t first = 0;
  for (; first < listed.size() && 2 * threads * listed[first].first > total; ++first)
    scan_list(*listed[first].second, team);
  std::atomic<size_t> next{first};
  team.run(
      int(lesser<size_t>(threads, listed.size() - first)),
      [&] {
        Team alone(1);
        for (size_t i; (i = next.fetch_add(1)) < listed.size(); team.poll()) scan_list(*listed[i].second, alone);
      },
      total);
}

}  // namespace simsearch::cpu
