// A writer's turn, as a context manager.
//
// It is here because Ctrl-C can land between any two steps of an __enter__ or __exit__ that is written in Python, and
// would leave the lock held and the draft open for good.
#include "shared.h"

namespace simsearch::bindings {
namespace {

class Transaction {
 public:
  // begin() gives a draft, which stays on `drafts` until the end. commit(draft) is called unless the block raised.
  Transaction(py::object lock, py::list drafts, py::object begin, py::object commit)
      : lock_(lock), drafts_(drafts), begin_(begin), commit_(commit) {}

  void enter() {
    if (draft_) throw std::runtime_error("this transaction is open already");
    lock_.attr("acquire")();
    try {
      py::object draft = begin_();
      drafts_.append(draft);
      draft_ = draft;
      thread_ = PyThread_get_thread_ident();
    } catch (...) {
      lock_.attr("release")();
      throw;
    }
  }

  void exit(py::handle error, py::handle, py::handle) { end(error.is_none()); }

  void end(bool succeeded) {
    if (!draft_) throw std::runtime_error("this transaction is not open");
    if (thread_ != PyThread_get_thread_ident())
      throw std::runtime_error("a transaction must end on the thread that began it; this one is still open");
    const py::object draft = std::move(draft_);
    try {
      if (succeeded) commit_(draft);
    } catch (...) {
      leave(draft);
      throw;
    }
    leave(draft);
  }

 private:
  // Drafts that were opened inside this one and never closed go with it.
  void leave(const py::object& draft) {
    for (size_t i = 0; i < drafts_.size(); ++i) {
      if (draft.is(drafts_[i])) PyList_SetSlice(drafts_.ptr(), i, drafts_.size(), nullptr);
    }
    lock_.attr("release")();
  }

  py::object lock_;
  py::list drafts_;
  py::object begin_, commit_, draft_;
  unsigned long thread_ = 0;
};

// `with Transaction(...): return work()`, without the cost of a Python object.
py::object in_transaction(py::object lock, py::list drafts, py::object begin, py::object commit, py::handle work) {
  Transaction transaction(lock, drafts, begin, commit);
  transaction.enter();
  py::object result;
  try {
    result = work();
  } catch (...) {
    transaction.end(false);
    throw;
  }
  transaction.end(true);
  return result;
}

}  // namespace

void bind_transaction(py::module_& module) {
  py::class_<Transaction>(module, "Transaction", py::module_local())
      .def(py::init<py::object, py::list, py::object, py::object>())
      .def("__enter__", &Transaction::enter)
      .def("__exit__", &Transaction::exit);
  module.def("in_transaction", &in_transaction);
}

}  // namespace simsearch::bindings
