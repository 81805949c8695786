// Which slots are meant: those that are live, those of some ids, and those that pass a filter.
#include <algorithm>

#include "../cpu/predicates.h"
#include "../store/id_table.h"
#include "pages.h"

namespace simsearch::bindings {
namespace {

using store::IdTable;
using store::SlotSet;

SlotSet changed(const SlotSet& set, const py::array& added, const py::array& removed) {
  const Slots in = slots_of(added), out = slots_of(removed);
  SlotSet next;
  run_sized(1, 4.0 * (in.count + out.count), [&](cpu::Team&) { next = set.changed(in, out); });
  return next;
}

py::array mask_of(const SlotSet& set) {
  py::array_t<uint32_t> mask(ceil_div(set.end(), 32));
  set.write(mask.mutable_data());
  return mask;
}

py::array highest(const SlotSet& set, int64_t count) {
  py::array_t<int64_t> slots(count);
  set.highest(count, slots.mutable_data());
  return slots;
}

py::array lowest_free(const std::vector<const SlotSet*>& sets, int64_t count) {
  py::array_t<int64_t> slots(count);
  SlotSet::lowest_free(sets, count, slots.mutable_data());
  return slots;
}

bool insert_ids(IdTable& table, const Pages& ids, const py::array& listed, int threads) {
  const Slots slots = slots_of(listed);
  std::atomic<bool> fitted{true};
  run_sized(threads, 30.0 * slots.count, [&](cpu::Team& team) {
    team.for_ranges(slots.count, 30, [&](int64_t begin, int64_t end) {
      if (!table.insert(ids.view, slots.part(begin, end - begin))) fitted = false;
    });
  });
  return fitted;
}

// The slot of each id, or -1. The table, if there is one, has the slots below `listed`.
py::array find_ids(py::handle any_table, int64_t listed, const Pages& ids, const SlotSet& live, const py::array& wanted,
                   int threads) {
  const IdTable* table = any_table.is_none() ? nullptr : any_table.cast<const IdTable*>();
  const int64_t count = wanted.size(), unlisted = ids.view ? greater<int64_t>(0, live.end() - listed) : 0;
  py::array_t<int64_t> slots(count);
  const int64_t* id = data_of<int64_t>(wanted);
  int64_t* found = slots.mutable_data();
  const double each = table ? 30 : 1;
  run_sized(threads, count * each + 2.0 * unlisted, [&](cpu::Team& team) {
    team.for_ranges(count, each, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        found[i] = table ? table->find(ids.view, live, id[i]) : !ids.view && live.has(id[i]) ? id[i] : -1;
      }
    });
    if (unlisted) store::find_unlisted(ids.view, live, listed, id, count, found);
  });
  return slots;
}

// Sets these entries of a contiguous bool array. Slots outside it are ignored.
void mark(py::array mask, const py::array& slots) {
  bool* entries = static_cast<bool*>(mask.mutable_data());
  const uint64_t* slot = data_of<uint64_t>(slots);
  const uint64_t size = mask.size(), count = slots.size();
  run_sized(1, count, [&](cpu::Team&) {
    for (uint64_t i = 0; i < count; ++i) {
      if (const uint64_t at = slot[i]; at < size) entries[at] = true;
    }
  });
}

// (the bits of a contiguous bool array, how many are set)
py::tuple pack(const py::array& mask) {
  py::array_t<uint32_t> words(ceil_div(mask.size(), 32));
  const int64_t passing = pack_mask(data_of<uint8_t>(mask), mask.size(), words.mutable_data());
  return py::make_tuple(words, passing);
}

void sort_run(int64_t* values, int64_t count) {
  if (std::is_sorted(values, values + count)) return;
  if (count > 16) return std::sort(values, values + count);
  for (int64_t i = 1; i < count; ++i) {  // an insertion sort with no branch to mispredict
    int64_t value = values[i];
    for (int64_t j = 0; j < i; ++j) {
      const int64_t held = values[j];
      values[j] = lesser(held, value), value = greater(held, value);
    }
    values[i] = value;
  }
}

// Sorts values[offsets[i]:offsets[i + 1]] for each i, in place.
void sort_runs(py::array values, const py::array& offsets) {
  int64_t* data = static_cast<int64_t*>(values.mutable_data());
  const Slots ends = slots_of(offsets);
  run_sized(1, 8.0 * values.size(), [&](cpu::Team&) {
    for (int64_t i = 1; i < ends.count; ++i) sort_run(data + ends[i - 1], ends[i] - ends[i - 1]);
  });
}

// `data` is what the steps point into.
Owned<OwnFilters> make_programs(const py::array& steps, const py::array& starts, const py::list& columns,
                                py::handle data) {
  py::array_t<uint8_t> table(columns.size() * sizeof(Paged));
  Paged* views = reinterpret_cast<Paged*>(table.mutable_data());
  for (size_t i = 0; i < columns.size(); ++i) views[i] = paged(columns[i]);
  return {{data_of<Step>(steps), data_of<int64_t>(starts), views, int(columns.size())},
          py::make_tuple(steps, starts, columns, data, table)};
}

// (the bits of the slots that are in `within` and pass the first program, how many they are)
py::tuple test_slots(const Owned<OwnFilters>& programs, py::handle within, int64_t count, int threads) {
  py::array_t<uint32_t> words(ceil_div(count, 32));
  uint32_t* mask = words.mutable_data();
  const Filter filter{data_of<uint32_t>(within)};
  const Step* program = programs.view.of(0);
  int64_t passing = 0;
  run_sized(threads, 0.25 * count * step_count(program), [&](cpu::Team& team) {
    passing = cpu::test_slots(program, programs.view.columns, filter, count, mask, team);
  });
  return py::make_tuple(words, passing);
}

}  // namespace

void bind_slots(py::module_& module) {
  module.attr("PREDICATE_ROWS") = kPredicateRows;
  py::class_<SlotSet>(module, "SlotSet", py::module_local())
      .def(py::init<>())
      .def_property_readonly("size", &SlotSet::size)
      .def_property_readonly("end", &SlotSet::end)
      .def("changed", &changed)
      .def("mask", &mask_of)
      .def("highest", &highest);
  module.def("lowest_free", &lowest_free);
  py::class_<IdTable>(module, "IdTable", py::module_local())
      .def(py::init<int64_t>())
      .def_property_readonly("nbytes", &IdTable::bytes)
      .def("insert", &insert_ids);
  module.def("find_ids", &find_ids);
  module.def("sort_runs", &sort_runs);
  module.def("mark", &mark);
  module.def("pack_mask", &pack);
  py::class_<Owned<OwnFilters>>(module, "Programs").def(py::init(&make_programs));
  module.def("test_slots", &test_slots);
  py::class_<Owned<Groups>>(module, "Groups").def(py::init([](py::object keys, int64_t missing) {
    return Owned<Groups>{{paged(keys), missing}, keys};
  }));
}

}  // namespace simsearch::bindings
