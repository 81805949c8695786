// A view of one of an index's columns: a row for each slot, in pages, so that it grows and shrinks a piece at a time.
#pragma once

#include "common.h"

namespace simsearch {

struct Page {
  char* data;
  int64_t rows;
};

struct Paged {
  const Page* pages = nullptr;
  int64_t page_count = 0;
  int shift = 0;      // a full page has 2^shift rows
  int64_t pitch = 0;  // bytes a row

  SS_INLINE explicit operator bool() const { return page_count > 0; }
  SS_INLINE int64_t offset(int64_t slot) const { return slot & ((int64_t(1) << shift) - 1); }
  SS_INLINE int64_t page_end(int64_t slot) const { return ((slot >> shift) + 1) << shift; }
  SS_INLINE bool holds(int64_t slot) const {
    return slot >> shift < page_count && offset(slot) < pages[slot >> shift].rows;
  }

  template <class T = char>
  SS_INLINE T* at(int64_t slot) const {
    return reinterpret_cast<T*>(pages[slot >> shift].data + offset(slot) * pitch);
  }

  // For a column of int64 in which a row that was never stored is its slot's own number.
  SS_INLINE int64_t number(int64_t slot) const { return holds(slot) ? *at<int64_t>(slot) : slot; }
};

}  // namespace simsearch
