#include "row_ops_impl.h"

const simsearch::cpu::RowOps simsearch::cpu::kAvx512Ops = kOps;
