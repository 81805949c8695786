#include "corpus.h"

#include <algorithm>

namespace simsearch {

std::vector<int64_t> lowest_ids(const Corpus& corpus, const Filter& filter, int64_t k) {
  std::vector<int64_t> heap;
  for (int64_t slot = 0; slot < corpus.count; ++slot) {
    const bool full = int64_t(heap.size()) == k;
    if (full && !corpus.ids) break;
    if (!filter.admits(corpus, slot) || (full && corpus.id(slot) > heap.front())) continue;
    if (full) {
      std::pop_heap(heap.begin(), heap.end());
      heap.pop_back();
    }
    heap.push_back(corpus.id(slot));
    std::push_heap(heap.begin(), heap.end());
  }
  std::sort_heap(heap.begin(), heap.end());
  return heap;
}

}  // namespace simsearch
