// The pages of a column as they were at one moment. Python makes a new one of these whenever it adds or drops a page.
#pragma once

#include "shared.h"

namespace simsearch::bindings {

struct Pages {
  // Each array has a row for each slot. In a column of `numbers`, see Paged::number.
  Pages(py::tuple arrays, int shift, int64_t pitch, bool numbers) : arrays(arrays), numbers(numbers) {
    for (py::handle entry : arrays) {
      const py::array page = py::reinterpret_borrow<py::array>(entry);
      pages_.push_back({static_cast<char*>(const_cast<void*>(page.data())), page.shape(0)});
      writable_.push_back(page.writeable());
    }
    view = {pages_.data(), int64_t(pages_.size()), shift, pitch};
  }
  Pages(const Pages&) = delete;

  bool can_write(int64_t slot) const { return view.holds(slot) && writable_[slot >> view.shift]; }

  py::tuple arrays;
  bool numbers;
  Paged view;

 private:
  std::vector<Page> pages_;
  std::vector<char> writable_;
};

// Of a Pages, or of None.
inline Paged paged(py::handle pages) { return pages.is_none() ? Paged{} : pages.cast<const Pages&>().view; }

// Uninitialised bytes that start on a cache line.
py::array allocate(int64_t bytes);

}  // namespace simsearch::bindings
