// Every CPU kernel against the definition of the canonical score, without Python, so that it can be cross-compiled and
// run under QEMU. It prints the kernels it ran, and exits with 1 at the first difference.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "cpu/head.h"
#include "cpu/search.h"
#include "cpu/sketch.h"

using namespace simsearch;

namespace {

double folded(const float* a, const float* b, int64_t dim, bool difference) {
  double sums[32] = {};
  for (int64_t j = 0; j < dim; ++j) {
    const double x = a[j], y = b[j];
    sums[j % 32] = difference ? std::fma(x - y, x - y, sums[j % 32]) : std::fma(x, y, sums[j % 32]);
  }
  for (int w = 16; w; w /= 2) {
    for (int i = 0; i < w; ++i) sums[i] += sums[i + w];
  }
  return sums[0];
}

enum class Kind { gaussian, tight_cluster, signs, extreme_norms, float16 };

// Queries, then rows.
struct Data {
  Data(Kind kind, int64_t count, int64_t dim) : values(count * dim), halves(count * dim) {
    std::mt19937 random(uint32_t(count + dim));
    std::normal_distribution<float> normal;
    for (int64_t i = 0; i < count * dim; ++i) {
      halves[i] = uint16_t(random() & 0xbfff);
      const float x = normal(random);
      values[i] = kind == Kind::tight_cluster   ? 1 + i % dim % 3 + 0.001f * x
                  : kind == Kind::signs         ? (x > 0 ? 1 : -1)
                  : kind == Kind::extreme_norms ? std::ldexp(x, int(i / dim * 37 % 260) - 140)
                  : kind == Kind::float16       ? widen_float16(halves[i])
                                                : x;
    }
    rows = kind == Kind::float16 ? dense_rows(halves.data(), count, dim, Type::f16)
                                 : dense_rows(values.data(), count, dim, Type::f32);
  }

  std::vector<float> values;
  std::vector<uint16_t> halves;
  Rows rows;
};

std::vector<Hit> ranking(Metric metric, const float* query, const float* rows, const std::vector<uint8_t>& mask,
                         int64_t dim) {
  std::vector<Hit> hits;
  const double square = folded(query, query, dim, false);
  for (int64_t i = 0; i < int64_t(mask.size()); ++i) {
    const float* row = rows + i * dim;
    if (mask[i])
      hits.push_back(
          {merit(metric, {folded(query, row, dim, metric == Metric::l2), folded(row, row, dim, false)}, square), i});
  }
  std::sort(hits.begin(), hits.end(), RanksBefore{});
  return hits;
}

bool agrees(const cpu::Search& search, const std::vector<std::vector<Hit>>& expected) {
  constexpr int64_t k = 7;
  const Metric metric = search.corpus.metric;
  std::vector<float> scores(expected.size() * k);
  std::vector<int64_t> ids(scores.size());
  cpu::top_k(search, {k, scores.data(), ids.data()});
  // At exactly one row's score, which is the hardest threshold for its bound.
  const float level = expected[0][20].merit;
  Range range{score_of(metric, level), INT64_MAX, {}};
  cpu::range_search(search, range);
  for (size_t i = 0; i < expected.size(); ++i) {
    for (int64_t j = 0; j < k; ++j) {
      const Hit& hit = expected[i][j];
      if (ids[i * k + j] != hit.id ||
          bit_cast<uint32_t>(scores[i * k + j]) != bit_cast<uint32_t>(score_of(metric, hit.merit)))
        return false;
    }
    const auto reaches = [&](const Hit& hit) { return hit.merit >= level; };
    if (int64_t(range.hits[i].size()) != std::count_if(expected[i].begin(), expected[i].end(), reaches)) return false;
  }
  return true;
}

// A head of up to 160 columns, which is scanned whether or not it pays.
struct FirstAxes {
  FirstAxes(const Corpus& index, cpu::Team& team)
      : columns(std::min<int64_t>(round_up(index.dim, kHeadMultiple), 160)),
        basis(index.dim * columns),
        planes(index.count * columns + kCodeOverrun),
        terms(index.count),
        pages{{planes.data(), index.count},
              {planes.data() + index.count * columns / 2, index.count},
              {reinterpret_cast<char*>(terms.data()), index.count}},
        head{{pages, 1, 20, columns / 2},
             {pages + 1, 1, 20, columns / 2},
             {pages + 2, 1, 20, sizeof(RowTerms)},
             basis.data(),
             columns,
             true} {
    for (int64_t j = 0; j < std::min(index.dim, columns); ++j) basis[j * columns + j] = 1;
    cpu::code_head(index, head, {nullptr, 0, index.count}, team);
  }

  int64_t columns;
  std::vector<float> basis;
  std::vector<char> planes;
  std::vector<RowTerms> terms;
  Page pages[3];
  Head head;
};

void check(Kind kind, Metric metric, int64_t queries, int64_t rows, int64_t dim) {
  const Data data(kind, queries + rows, dim);
  std::vector<uint8_t> mask(rows, 1);
  for (int64_t i = 0; dim % 2 && i < rows; i += 3) mask[i] = 0;
  std::vector<uint32_t> bits(ceil_div(rows, 32));
  const Filter filter{dim % 2 ? bits.data() : nullptr, pack_mask(mask.data(), rows, bits.data())};
  std::vector<std::vector<Hit>> expected;
  for (int64_t i = 0; i < queries; ++i)
    expected.push_back(ranking(metric, &data.values[i * dim], &data.values[queries * dim], mask, dim));

  cpu::Team team(2);
  const Corpus bare = bare_corpus(metric, data.rows.slice(queries, rows));
  Corpus index = bare;
  const std::vector<float> centre = cpu::estimate_centre(bare, {nullptr, rows});
  std::vector<uint8_t> codes(rows * code_pitch(dim) + kCodeOverrun);
  std::vector<RowTerms> terms(rows);
  const Page pages[] = {{reinterpret_cast<char*>(codes.data()), rows}, {reinterpret_cast<char*>(terms.data()), rows}};
  index.sketch = {{pages, 1, 20, code_pitch(dim)}, {pages + 1, 1, 20, sizeof(RowTerms)}, centre.data()};
  cpu::sketch_slots(index, {nullptr, 0, rows}, team);

  const FirstAxes axes(index, team);

  for (const cpu::Kernel& kernel : cpu::kernels()) {
    for (const auto& [corpus, head] : {std::pair<Corpus, Head>{bare, {}}, {index, {}}, {index, axes.head}}) {
      if (!cpu::has(kernel.isa) || (head && !kernel.sketch)) continue;
      cpu::Search search{corpus, filter, data.rows.slice(0, queries), kernel, team, {}, {}, head};
      const bool agrees_if_named = agrees(search, expected);
      search.any_scan = true;
      if (agrees_if_named && agrees(search, expected)) continue;
      printf("%s is wrong: data %d, metric %d, %d x %d x %d\n", kernel.name, int(kind), int(metric), int(queries),
             int(rows), int(dim));
      exit(1);
    }
  }
}

}  // namespace

int main() {
  const int64_t shapes[][3] = {{1, 500, 1},   {19, 1200, 3}, {3, 300, 33}, {35, 130, 100},
                               {10, 50, 769}, {2, 30, 4096}, {50, 400, 12}};
  int cases = 0;
  for (Kind kind : {Kind::gaussian, Kind::tight_cluster, Kind::signs, Kind::extreme_norms, Kind::float16}) {
    for (Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
      for (const auto& shape : shapes) check(kind, metric, shape[0], shape[1], shape[2]), ++cases;
    }
  }
  printf("%d cases agree on:", cases);
  for (const cpu::Kernel& kernel : cpu::kernels()) {
    if (cpu::has(kernel.isa)) printf(" %s", kernel.name);
  }
  printf(" (");
  for (const std::string& name : cpu::instruction_sets()) printf("%s;", name.c_str());
  puts(")");
}
