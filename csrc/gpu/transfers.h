// Rows on their way between a host corpus and the device.
#pragma once

#include "../corpus.h"
#include "views.h"
#include "workspace.h"

namespace simsearch::gpu {

// Where rows that are sent go: one after another, or each to the row of its slot's number.
enum class Landing { packed, by_slot };

void upload_vectors(Call& call, const Corpus& corpus, const Slots& slots, void* to, Landing landing);
void upload_sketch(Call& call, const Corpus& corpus, const Slots& slots, const DeviceSketch& to, Landing landing);
void upload_numbers(Call& call, const Paged& numbers, const Slots& slots, int64_t* to, Landing landing);
const float* upload_centre(Call& call, const float* centre, int64_t dim, DeviceMemory& memory);

// cpu::estimate_centre, for vectors on the device.
std::vector<float> estimate_centre(Call& call, const Corpus& corpus, const Filter& filter, const Rows& vectors);

// Copies device vectors to the host, in their storage type.
void download_vectors(Call& call, const Rows& vectors, char* to);

}  // namespace simsearch::gpu
